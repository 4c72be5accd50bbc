"""Prints, as JSON, the GPUs that each vendor's runtime shows. It makes no context."""

from __future__ import annotations

import json
from contextlib import suppress
from ctypes import c_int

from ci_gpu.vendors import VENDORS
from ci_gpu.vendors.protocol import Vendor
from ci_gpu.vendors.runtime import CallError, NotProbedError

VERSION_CALLS = {"CUDA": "cuDriverGetVersion", "HIP": "hipRuntimeGetVersion"}


def shown_by(vendor: Vendor) -> dict[str, object]:
    found: dict[str, object] = {}
    try:
        runtime = vendor.runtime()
        with suppress(CallError, NotProbedError):
            found["version"] = runtime.get(VERSION_CALLS[runtime.name], c_int)
        found["gpus"] = runtime.start()
    except NotProbedError as error:
        found["missing"] = str(error)
    except CallError as error:
        found["error"] = str(error)
    return found


if __name__ == "__main__":
    print(json.dumps({vendor.name: shown_by(vendor) for vendor in VENDORS if vendor.has_control_file()}))
