export { CorralError, type ErrorCode, hasCode } from "../contract/errors.ts";
