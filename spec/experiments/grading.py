"""Whether a reply to a question from GSM8K (Cobbe et al., 2021) has the right number."""

import re
from decimal import Decimal

_NUMBER = r"(?:(?<![\w)])-)?\$?\d[\d,]*(?:\.\d+)?"
_MARKED = re.compile(rf"####\s*({_NUMBER})")
_BOXED = re.compile(rf"\\boxed\{{[\s\\]*({_NUMBER})")


def _last(pattern: re.Pattern[str] | str, text: str) -> Decimal | None:
    found = re.findall(pattern, text.replace("{,}", ""))
    return Decimal(re.sub("[$,]", "", found[-1])) if found else None


def right_answer(reference: str) -> str | None:
    """GSM8K ends each worked answer with #### and the number."""
    return None if (number := _last(_MARKED, reference)) is None else str(number)


def is_right(reply: str, answer: str) -> bool:
    """A reply's answer is the number that it marks or boxes, or else its last."""
    given = (_last(pattern, reply) for pattern in (_MARKED, _BOXED, _NUMBER))
    number = next((each for each in given if each is not None), None)
    return number is not None and number == _last(_NUMBER, answer)
