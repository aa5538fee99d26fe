"""The second stage: the project's tests and examples on the GPUs, and then compute-sanitizer."""

import os
import re
import shutil
from functools import partial

from .bundle import FILES, Bundle
from .stage import Attempt, Check, Failed, Skipped

OP_VALUES = ["ops_test", "-tc=every op matches*"]
KERNELS = ["cuda_device_test", "-tc=all work matches*"]
ATTENTION = ["cuda_device_test", "-tc=attention*"]
# The program and its doctest filters, with the slowest first.
TESTS = {
    "op-values": OP_VALUES,
    "op-gradients": ["ops_test", "-tc=every gradient matches*"],
    "op-second-derivatives": ["ops_test", "-tc=every second derivative*"],
    "property-graphs": ["property_test", "-sf=*/graphs_test.cpp"],
    "property-collectives": ["property_test", "-sf=*/collectives_test.cpp"],
    "op-rules": ["ops_test", "-sfe=*/table_test.cpp"],
    "fast-paths-language": ["cuda_fast_paths_test", "-tc=a language*"],
    "fast-paths": ["cuda_fast_paths_test", "-tce=a language*"],
    "team": ["team_test"],
    "experts-and-pipelines": ["spread_test"],
    "kernels": KERNELS,
    "device": ["cuda_device_test", "-sf=*/device_test.cpp",
               "-tce=all work matches*,attention*,*TF32*"],
    "attention": ATTENTION,
    "convolutions": ["cuda_device_test", "-sf=*/convolution_test.cpp", "-tce=*TF32*"],
    "tf32": ["cuda_device_test", "-tc=*TF32*"],
    "collectives": ["cuda_collectives_test"],
    "prompt": ["repl_test", "-tc=on any device*"],
    **{f"faults-{file}": ["faults_test", f"-sf=*/{file}.cpp"]
       for file in ("chaos", "deaths", "throws", "stalls", "ends")},
}
# With several GPUs these use NCCL, so they run again with workers that share a GPU.
ALSO_ON_ONE_GPU = ("team", "experts-and-pipelines", "faults-deaths")
# These use only tutti's own kernels. The driver would take minutes to compile cuBLAS's from PTX.
WITHOUT_LIBRARIES = ["cuda_device_test", "-tc=long lines*,the deterministic scatter*"]


def run_test(bundle: Bundle, words: list[str], changes: dict[str, str], attempt: Attempt,
             launcher: tuple[str, ...] = ()) -> None:
    command = [*launcher, FILES / words[0], *words[1:], "--duration"]
    attempt.run(command, bundle.environment(**changes), piped=False)
    log = attempt.log.read_text(errors="replace")
    cases, assertions = (int(count) for count in
                         re.findall(r"\[doctest\] (?:test cases|assertions): +(\d+)", log)[-2:])
    attempt.note(cases=cases, assertions=assertions)
    if assertions == 0:
        raise Failed("it has checked nothing")
    if "stand-in: " in log:
        raise Failed("the stand-in has complained")


def run_example(bundle: Bundle, name: str, attempt: Attempt) -> None:
    attempt.run([FILES / name], bundle.environment(), piped=False)


def sanitize(bundle: Bundle, tool: str, words: list[str], attempt: Attempt) -> None:
    program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if program is None or bundle.is_stand_in:
        raise Skipped("it needs compute-sanitizer and a real GPU")
    # Some tests provoke errors from the driver, and look at what tutti makes of them.
    run_test(bundle, words, {}, attempt, (program, "--tool", tool, "--error-exitcode", "1",
                                          "--target-processes", "all", "--report-api-errors", "no"))
    if not re.search(r"SUMMARY: 0 ", attempt.log.read_text(errors="replace")):
        raise Failed("compute-sanitizer has given no summary")


def checks(bundle: Bundle) -> list[Check]:
    def test(name: str, words: list[str], **changes: str) -> Check:
        return Check(name, partial(run_test, bundle, words, changes))

    found = [test(name, words) for name, words in TESTS.items()]
    if len(bundle.gpus) > 1:
        found += [test(f"{name}-on-one-gpu", TESTS[name], **bundle.first_gpu_only())
                  for name in ALSO_ON_ONE_GPU]
    else:
        found.append(test("nccl-on-one-gpu", TESTS["collectives"], TUTTI_TEST_NCCL_FAKE_HOSTS="1"))
    found.append(test("ptx", WITHOUT_LIBRARIES, CUDA_FORCE_PTX_JIT="1"))
    found += [Check(path.name.replace("_", "-"), partial(run_example, bundle, path.name))
              for path in sorted(FILES.glob("example_*"))]
    return [*found,
            Check("memcheck-ops", partial(sanitize, bundle, "memcheck", OP_VALUES)),
            Check("memcheck-kernels", partial(sanitize, bundle, "memcheck", KERNELS)),
            Check("racecheck-attention", partial(sanitize, bundle, "racecheck", ATTENTION)),
            Check("racecheck-kernels", partial(sanitize, bundle, "racecheck", KERNELS))]
