import json

# Failures that pass by themselves: a dropped connection, or a server that is restarting.
PASSING = ("connection_failed", "sandbox_unavailable", "shutting_down", "database_unavailable")


class CorralError(Exception):
    """The one error family. Match on `code`, which is stable; `message` says what to do next."""

    def __init__(self, code: str, message: str, price_cents: float | None = None) -> None:
        super().__init__(code, message, price_cents)
        self.code = code
        self.message = message
        self.price_cents = price_cents
        """The true price, on a refusal about money."""

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


def error_in(body: object) -> CorralError | None:
    match body:
        case {"ok": False, "error": str(code), "message": str(message), **rest}:
            price = rest.get("price_cents")
            return CorralError(code, message, price if isinstance(price, int | float) else None)
    return None


def parse_error(text: bytes) -> CorralError | None:
    try:
        return error_in(json.loads(text))
    except ValueError:
        return None
