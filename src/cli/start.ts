/** The commands that scripts repeat have a build of their own, which Node loads sooner than the many shared chunks. */
const isRepeated = ["run", "exec"].includes(process.argv[2] ?? "");
await (isRepeated ? import(new URL("cli-quick.js", import.meta.url).href) : import("./main.ts"));

export {};
