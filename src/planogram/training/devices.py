"""Where training runs, and in what precision."""

import torch

from planogram.threads import usable_cores


def pick_device() -> torch.device:
    """A GPU when there is one. Also sizes torch's thread pool for this container."""
    torch.set_num_threads(usable_cores())
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
