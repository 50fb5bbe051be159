/** Every error code, with the HTTP status it travels under. Codes are stable: add, never rename. */
export const ERROR_STATUS = {
  invalid_json: 400,
  invalid_request: 400,
  unknown_service: 400,
  unknown_action: 400,
  /** A valid request for something that this server cannot provide or enforce. */
  unsupported: 400,
  max_cost_required: 400,
  unknown_user: 400,
  is_a_directory: 400,
  not_a_directory: 400,
  file_error: 400,
  cross_device: 400,
  upload_incomplete: 400,
  source_failed: 400,
  image_invalid: 400,
  invalid_backup: 400,
  /** A step of a template's build, or its start command, did not succeed. */
  build_failed: 400,
  no_interpreter: 400,
  unauthorized: 401,
  key_revoked: 401,
  key_expired: 401,
  over_max: 402,
  key_ceiling: 402,
  daily_limit: 402,
  monthly_limit: 402,
  credits_required: 402,
  outside_limit: 402,
  /** These two come with challenges for x402 and MPP. */
  payment_required: 402,
  payment_invalid: 402,
  payment_failed: 402,
  forbidden: 403,
  category_not_allowed: 403,
  service_not_allowed: 403,
  isolation_not_allowed: 403,
  network_not_allowed: 403,
  secret_not_allowed: 403,
  preview_not_allowed: 403,
  quota_exceeded: 403,
  permission_denied: 403,
  not_found: 404,
  sandbox_not_found: 404,
  process_not_found: 404,
  file_not_found: 404,
  secret_not_found: 404,
  key_not_found: 404,
  snapshot_not_found: 404,
  image_not_found: 404,
  volume_not_found: 404,
  template_not_found: 404,
  build_not_found: 404,
  context_not_found: 404,
  already_exists: 409,
  directory_not_empty: 409,
  stdin_closed: 409,
  save_failed: 409,
  volume_in_use: 409,
  idempotency_mismatch: 409,
  idempotency_in_progress: 409,
  payment_replayed: 409,
  sandbox_paused: 409,
  /** The sandbox died during the call. It boots again on its files at the next one. */
  sandbox_crashed: 409,
  sandbox_ended: 410,
  body_too_large: 413,
  image_too_large: 413,
  too_many_operations: 429,
  rate_limited: 429,
  internal: 500,
  sandbox_unavailable: 502,
  image_pull_failed: 502,
  /** A hosted provider is down, or did not do what it was asked. */
  provider_failed: 502,
  port_closed: 502,
  /** A server in the sandbox broke a connection off, or did not answer as it should. */
  port_failed: 502,
  /** A kernel could not be started, or the interpreter did not answer as it should. */
  kernel_failed: 502,
  at_capacity: 503,
  not_set_up: 503,
  /** The request was not begun, and may be repeated. */
  shutting_down: 503,
  /** A shipped template is being built, on its first use. */
  template_not_ready: 503,
  payments_unavailable: 503,
  /** A cluster's database is down or out of reach. */
  database_unavailable: 503,
  /** A payment may or may not have settled. If it has, it becomes the key's balance. */
  payment_pending: 504,
  disk_full: 507,
  // The rest are raised on the caller's side and never sent by the server.
  connection_failed: 503,
  aborted: 499,
  time_limit: 499,
  step_limit: 499,
  invalid_config: 500,
  setup_failed: 500,
} as const;

export type ErrorCode = keyof typeof ERROR_STATUS;

export interface ErrorBody {
  ok: false;
  error: ErrorCode;
  /** What happened and what to do next. */
  message: string;
  /** The true price, on `over_max` and other refusals about money. */
  price_cents?: number;
}

export interface CorralErrorOptions {
  cause?: unknown;
  priceCents?: number;
  retryAfterS?: number;
}

/** The one error family of the server, the SDK and the CLI. Match on `code`, never on `message`. */
export class CorralError extends Error {
  override readonly name = "CorralError";
  readonly code: ErrorCode;
  readonly priceCents: number | undefined;
  /** @internal For the Retry-After header. */
  readonly retryAfterS: number | undefined;

  constructor(code: ErrorCode, message: string, options: CorralErrorOptions = {}) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    this.priceCents = options.priceCents;
    this.retryAfterS = options.retryAfterS;
  }

  toBody(): ErrorBody {
    const price = this.priceCents === undefined ? {} : { price_cents: this.priceCents };
    return { ok: false, error: this.code, message: this.message, ...price };
  }
}

export const shuttingDown = (): CorralError =>
  new CorralError("shutting_down", "The server is stopping. Try again once it is back.", { retryAfterS: 1 });

export const beingMoved = (): CorralError =>
  new CorralError("sandbox_unavailable", "The sandbox is being moved to another node. Try again.", { retryAfterS: 1 });

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is CorralError {
  return error instanceof CorralError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
