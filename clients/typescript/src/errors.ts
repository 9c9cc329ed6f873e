interface Facts extends ErrorOptions {
  status?: number;
  field?: string;
}

/**
 * A call failed. Match on `code`: it is the service's own, `unavailable` if the outcome is unknown, or
 * `unexpected_answer` if something other than Leasebus answered.
 */
export class LeasebusError extends Error {
  override readonly name = "LeasebusError";
  /** The HTTP status, if there was an answer. */
  readonly status?: number;
  /** The path of the field at fault. */
  readonly field?: string;

  constructor(
    readonly code: string,
    detail: string,
    facts: Facts = {},
  ) {
    super(detail, facts);
    this.status = facts.status;
    this.field = facts.field;
  }
}

/** The refusals that one message can bring on the whole request that holds it. */
export const MESSAGE_REFUSALS = ["forbidden", "invalid_request", "malformed_body", "operation_conflict", "too_large"];

export function hasCode(error: unknown, ...codes: string[]): error is LeasebusError {
  return error instanceof LeasebusError && codes.includes(error.code);
}

export function invalid(field: string, fault: string): LeasebusError {
  return new LeasebusError("invalid_request", `\`${field}\` ${fault}`, { field });
}
