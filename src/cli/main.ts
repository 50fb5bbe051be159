import { Command } from "commander";

const report = (line: string) => void process.stderr.write(`${line}\n`);
const program = new Command("corral");
program
  .command("serve")
  .option("--port <n>", "port", Number)
  .option("--host <host>")
  .option("--on-demand")
  .action(async (flags: { port?: number; host?: string; onDemand?: boolean }) => {
    const server = await import("../server/index.ts");
    const config = await server.loadConfig({ port: flags.port, host: flags.host });
    if (server.needsRoot()) process.exit(await server.rerunAsRoot(config, process.argv.slice(2)));
    process.exit(await server.serve(config, { onDemand: flags.onDemand === true, report }));
  });
await program.parseAsync();
