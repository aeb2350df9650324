"""Every re-ranking method, by name."""

from planogram.rerank import auto, cmr, dlcm, egrerank, lambdamart, mir, pisdr, prm, prs, setrank
from planogram.rerank.task import AnyMethod

METHODS: dict[str, AnyMethod] = {
    "auto": auto.METHOD,
    "pisdr": pisdr.METHOD,
    "lambdamart": lambdamart.METHOD,
    "dlcm": dlcm.METHOD,
    "prm": prm.METHOD,
    "setrank": setrank.METHOD,
    "mir": mir.METHOD,
    "egrerank": egrerank.METHOD,
    "cmr": cmr.METHOD,
    "prs": prs.METHOD,
}
