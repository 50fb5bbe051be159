/** The Corral SDK, for any runtime that has fetch. */
export { CorralError, type ErrorCode, hasCode } from "../contract/errors.ts";
export type { AnthropicTools, OpenAiChatTools, OpenAiResponsesTools, VercelAiTools } from "./agents/formats.ts";
export { type AgentRun, type AgentRunOptions, withTools } from "./agents/run.ts";
export type { RunLimits, Step } from "./agents/toolbox.ts";
export type { ToolName } from "./agents/tools.ts";
export type { Content, Data, Decoded, Encoding } from "./bytes.ts";
export {
  type ClientOptions,
  Corral,
  type HistoryFilters,
  type HistoryOptions,
  type Purchase,
  type Receipt,
  type UsageOptions,
} from "./client.ts";
export type { Estimate, EstimateOptions, EstimateRow } from "./estimates.ts";
export type { EventGap, EventOptions, SandboxEvent } from "./events.ts";
export type { CommandOptions, ExecOptions, ExecResult, OutputFile } from "./exec.ts";
export type {
  FileOptions,
  Files,
  ListOptions,
  RecursiveOptions,
  TransferOptions,
  TransferSummary,
  WriteOptions,
} from "./files.ts";
export type { ImageInfo, Images } from "./images.ts";
export type {
  CodeContext,
  CodeContexts,
  CodeError,
  CodeResult,
  CreateContextOptions,
  RichResult,
  RunCodeOptions,
} from "./interpreter.ts";
export type { CreateKeyOptions, Keys, UpdateKeyOptions } from "./keys.ts";
export type { CallOptions, PurchaseOptions, RepeatOptions } from "./options.ts";
export type { Payment, PaymentOptions, PaymentPage, Payments, Seller } from "./payments.ts";
export type { Preview, PreviewOptions } from "./previews.ts";
export type { OutputOptions, Process, SignalOptions } from "./process.ts";
export type { Offsets, OutputEvent, OutputGap, StreamName } from "./process-output.ts";
export { Sandbox } from "./sandbox.ts";
export type {
  AttachOptions,
  ConnectionsOptions,
  ConnectOptions,
  CreateOptions,
  ForkOptions,
  ListSandboxesOptions,
  PauseOptions,
  ResumeOptions,
  RollbackOptions,
  SnapshotOptions,
  StartOptions,
  StopOptions,
  TerminalOptions,
  UpdateOptions,
} from "./sandbox-options.ts";
export type { SandboxService, SandboxServices, ServiceOptions } from "./sandbox-services.ts";
export type { SecretOptions, Secrets } from "./secrets.ts";
export type { ImportedSnapshot, ImportSnapshotOptions, ListSnapshotsOptions, Snapshots } from "./snapshots.ts";
export type {
  BuildInfo,
  BuildLogLine,
  BuildOptions,
  BuildStep,
  FollowBuildOptions,
  StartBuildOptions,
  TemplateInfo,
  Templates,
  TemplatesOfOptions,
} from "./templates.ts";
export type * from "./types/guest.ts";
export type * from "./types/keys.ts";
export type * from "./types/money.ts";
export type * from "./types/network.ts";
export type * from "./types/sandboxes.ts";
export type * from "./types/server.ts";
export type { CreateVolumeOptions, ListVolumesOptions, VolumeInfo, VolumeMount, Volumes } from "./volumes.ts";
export type { FileChange, Watcher } from "./watcher.ts";
export type { InputFile, InputFiles } from "./wire.ts";
