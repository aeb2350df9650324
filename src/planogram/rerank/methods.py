"""Every re-ranking method, by name."""

from planogram.rerank import auto, lambdamart, pisdr
from planogram.rerank.task import AnyMethod

METHODS: dict[str, AnyMethod] = {
    "auto": auto.METHOD,
    "pisdr": pisdr.METHOD,
    "lambdamart": lambdamart.METHOD,
}
