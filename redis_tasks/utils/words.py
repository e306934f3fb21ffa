"""Puts counts into words."""


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, such as "1 job" or "2,000 processes"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
