export { type Assets, findAssets } from "./assets.ts";
export { type Check, type Diagnosis, doctor } from "./doctor.ts";
export { type SetupOptions, setup } from "./setup.ts";
export type { Report } from "./steps.ts";
