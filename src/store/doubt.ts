import { CorralError } from "../contract/errors.ts";

/** The database went away during a commit, and has not come back. Nothing may be undone until `isCommitted` says no. */
export class CommitInDoubt extends CorralError {
  constructor(readonly isCommitted: Promise<boolean>) {
    super(
      "database_unavailable",
      "The server lost its database while recording this, so it may or may not have taken effect. " +
        "Repeat it with the same Idempotency-Key, or look in the history.",
      { retryAfterS: 1 },
    );
  }
}
