"""A contender whose step is one fp32 product of two 2048 x 2048 matrices, by oneDNN."""

import array
import ctypes
import ctypes.util
import json
import random
import sys
import time
from pathlib import Path

SIZE = 2048


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir()
    library = ctypes.CDLL(
        ctypes.util.find_library("dnnl") or sys.exit("This needs oneDNN: Debian's libdnnl-dev.")
    )
    row = array.array("f", (random.random() for _ in range(SIZE)))
    matrices = [row * SIZE for _ in range(3)]
    a, b, c = (ctypes.c_void_p(matrix.buffer_info()[0]) for matrix in matrices)
    size, plain = ctypes.c_int64(SIZE), ctypes.c_char(b"N")
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    with (folder / "metrics.jsonl").open("w") as steps:
        while True:
            began = time.perf_counter()
            if library.dnnl_sgemm(
                plain, plain, size, size, size, one, a, size, b, size, zero, c, size
            ):
                sys.exit("dnnl_sgemm failed")
            step = {"seconds": time.perf_counter() - began, "flops": 2 * SIZE**3}
            print(json.dumps(step), file=steps, flush=True)


if __name__ == "__main__":
    main()
