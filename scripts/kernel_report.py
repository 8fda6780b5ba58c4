#!/usr/bin/env python3
"""Compiles the hot CUDA kernels and reports what the compiler made of them. It needs nvcc, and no GPU.

For each kernel and architecture: its registers, the bytes that it spills, the blocks that a multiprocessor's registers
hold, and in its main loop the tensor core instructions (HMMA, or for FP8 QMMA or QGMMA), the asynchronous copies
(LDGSTS) and all instructions. The main loop is the smallest that has both kinds, or failing that the first kind. The
exit status is 1 if a kernel spills.

Shared memory is chosen at each launch. So if `cuda_device_test` is built, a second table has the launches that it plans
for Llama-3.1-8B: of each kind, the one with the fewest bytes of weights in flight on a busy multiprocessor.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Those of src/device/cuda/CMakeLists.txt that shape a kernel's code.
FLAGS = ["-std=c++20", "-O3", "--expt-relaxed-constexpr", "--fmad=false", f"-I{ROOT}/src", f"-I{ROOT}/include"]
MOST_WARPS = {75: 32, 80: 64, 86: 48, 89: 48, 90: 64, 100: 64, 120: 48}
# A multiprocessor has four files of registers, from which warps take them in units.
REGISTER_FILES, REGISTERS_IN_A_FILE, REGISTER_UNIT = 4, 16384, 256
WARP = 32


@dataclass
class Loop:
    products: int
    copies: int
    instructions: int


@dataclass
class Kernel:
    name: str
    architecture: int
    registers: int
    spilled_bytes: int
    threads: int | None  # From __launch_bounds__.
    loop: Loop | None

    def resident_blocks(self, threads: int) -> int:
        of_a_warp = math.ceil(self.registers * WARP / REGISTER_UNIT) * REGISTER_UNIT
        warps = min(REGISTERS_IN_A_FILE // of_a_warp * REGISTER_FILES, MOST_WARPS[self.architecture])
        return warps // math.ceil(threads / WARP)


@dataclass(order=True)
class Launch:
    bytes_in_flight: int  # These are for a multiprocessor, and the others for a block.
    blocks: int
    threads: int
    shared_bytes: int
    registers: int


def run(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stdout}")
    return result.stdout


def find_nvdisasm() -> str:
    """Toolkits that only compile lack it."""
    prefix = ROOT / "build/nvdisasm"
    if found := shutil.which("nvdisasm") or shutil.which("nvdisasm", path=prefix / "bin"):
        return found
    if not shutil.which("micromamba"):
        sys.exit("nvdisasm is not on the PATH; install it, or micromamba, which can fetch it from conda-forge")
    run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", "cuda-nvdisasm")
    return str(prefix / "bin/nvdisasm")


def read_code(listing: str) -> tuple[list[str], dict[int, list[int]]]:
    """The operations of a function, and for each of them those that may come just before it."""
    instructions: list[tuple[str, str, str]] = []
    labels = {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\s*/\*[0-9a-f]+\*/\s+(@!?\w+\s+)?([A-Z]\w*)(.*);", line):
            instructions.append((instruction[1], instruction[2], instruction[3]))
    before = defaultdict(list)
    for index, (guard, operation, operands) in enumerate(instructions):
        # A long loop is left by a call of a label, which never returns.
        if operation in ("BRA", "BRX", "CALL"):
            for target in re.findall(r"\.L_\w+", operands):
                before[labels[target]].append(index)
        # A branch may also have its condition as an operand.
        is_conditional = guard or (operation == "BRA" and "," in operands)
        if is_conditional or operation not in ("BRA", "BRX", "EXIT", "RET"):
            before[index + 1].append(index)
    return [operation for _, operation, _ in instructions], before


def loops(before: dict[int, list[int]]) -> Iterator[set[int]]:
    """Natural loops. A branch backwards is not enough, as rare paths lie at a function's end and jump back."""
    for head, sources in before.items():
        whole: set[int] = set()
        for source in (source for source in sources if source >= head):
            body, waiting = {head}, [source]
            while waiting:
                if (index := waiting.pop()) not in body:
                    body.add(index)
                    waiting += before.get(index, [])
            if head == 0 or 0 not in body:
                whole |= body
        if whole:
            yield whole


def main_loop(listing: str) -> Loop | None:
    operations, before = read_code(listing)
    counted = [Counter(operations[index] for index in body) for body in loops(before)]
    found = [
        Loop(counts["HMMA"] + counts["QMMA"] + counts["QGMMA"], counts["LDGSTS"], counts.total()) for counts in counted
    ]
    multiplying = [loop for loop in found if loop.products]
    return min(multiplying, key=lambda loop: (loop.copies == 0, loop.instructions), default=None)


def short_name(symbol: str) -> str:
    name = re.sub(r"\(anonymous namespace\)::|outrider::|cuda::|^void ", "", run("c++filt", symbol).strip())
    return re.sub(r"\([^()]*\)$", "", name)


def compile_kernels(source: Path, architecture: int, nvdisasm: str) -> list[Kernel]:
    target = "90a" if architecture == 90 else architecture  # Only that has wgmma.
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        log = run("nvcc", *FLAGS, f"-arch=sm_{target}", "-Xptxas=-v", "-cubin", source, "-o", cubin.name)
        parts = re.split(r"^\s*\.section\s+([^,\s]+),.*$", run(nvdisasm, cubin.name), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    kernels = []
    usage = r"entry function '(\w+)'.*?properties for \1\n.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    for symbol, spilled, registers in re.findall(usage, log, re.DOTALL):
        bound = re.search(r"EIATTR_MAX_THREADS.*?\.word\s+(\w+)", sections[f".nv.info.{symbol}"], re.DOTALL)
        threads = int(bound[1], 16) if bound else None
        loop = main_loop(sections[f".text.{symbol}"])
        kernels.append(Kernel(short_name(symbol), architecture, int(registers), int(spilled), threads, loop))
    return kernels


def plan_launches(program: Path, kernels: list[Kernel]) -> dict[str, dict[str, Launch]]:
    """By kind and card. Each has the registers of the greediest kernel of its shape."""
    launches: dict[str, dict[str, Launch]] = defaultdict(dict)
    for line in re.findall(r"^launch\|(.*)", run(program, "--gtest_filter=MmaPlan.*"), re.MULTILINE):
        architecture, card, kind, pattern, *numbers = line.split("|")
        threads, shared_bytes, blocks, in_flight = map(int, numbers)
        alike = [one for one in kernels if one.architecture == int(architecture) and re.match(pattern, one.name)]
        if alike:
            kernel = max(alike, key=lambda one: one.registers)
            blocks = min(blocks, kernel.resident_blocks(threads))
            launch = Launch(blocks * in_flight, blocks, threads, shared_bytes, kernel.registers)
            launches[kind][card] = min(launch, launches[kind].get(card, launch))
    return launches


def print_row(*cells: object) -> None:
    print("".join(f"{'-' if cell is None else cell!s:>10}" for cell in cells))


def print_launches(launches: dict[str, dict[str, Launch]]) -> None:
    print()
    print_row("", "registers", "shared", "threads", "blocks", "in flight")
    for kind, cards in launches.items():
        print(kind)
        for card, one in cards.items():
            print_row(card, one.registers, one.shared_bytes, one.threads, one.blocks, one.bytes_in_flight or None)


def print_table(kernels: list[Kernel]) -> None:
    print_row("", "registers", "spilled", "threads", "blocks", "HMMA", "LDGSTS", "loop")
    for name in sorted({kernel.name for kernel in kernels}):
        print(name)
        for kernel in (kernel for kernel in kernels if kernel.name == name):
            loop = kernel.loop
            counts = (loop.products, loop.copies, loop.instructions) if loop else (None,) * 3
            blocks = kernel.resident_blocks(kernel.threads) if kernel.threads else None
            usage = (kernel.registers, kernel.spilled_bytes, kernel.threads, blocks)
            print_row(f"sm_{kernel.architecture}", *usage, *counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*", type=Path, help="by default src/device/cuda/kernels/*mma*.cu")
    parser.add_argument(
        "--architectures", nargs="+", type=int, choices=MOST_WARPS, help="by default 80, 89, 90 and, if it can, 120"
    )
    arguments = parser.parse_args()
    if not shutil.which("nvcc"):
        sys.exit("nvcc is not on the PATH")
    sources = arguments.sources or sorted(ROOT.glob("src/device/cuda/kernels/*mma*.cu"))
    known = run("nvcc", "--list-gpu-code").split()
    architectures = arguments.architectures or [number for number in (80, 89, 90, 120) if f"sm_{number}" in known]
    nvdisasm = find_nvdisasm()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [
            pool.submit(compile_kernels, source, number, nvdisasm) for source in sources for number in architectures
        ]
    kernels = [kernel for job in jobs for kernel in job.result()]
    if not kernels:
        sys.exit("no kernel was found; name the files that have them")
    print_table(kernels)
    planner = ROOT / os.environ.get("OUTRIDER_BUILD_DIR", "build/dev") / "bin/cuda_device_test"
    if planner.exists() and (launches := plan_launches(planner, kernels)):
        print_launches(launches)
    if spilling := sorted({kernel.name for kernel in kernels if kernel.spilled_bytes}):
        sys.exit(f"these kernels spill: {', '.join(spilling)}")


if __name__ == "__main__":
    main()
