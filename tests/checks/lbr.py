# SPDX-License-Identifier: GPL-2.0-only
"""Checks of branch records against the workloads' machine code, and of what they cost."""
import re

from checks import runner
from harness.common import BUILD, expect
from harness.perf_check import check, perf_script
from harness.table import AMD_CPUS
from harness.workload import Workload

MIN_SAMPLES = 50
KERNEL_START = 1 << 63

# The callees of four rounds of the workload "branches", in order
CALL_CYCLE = ["often", "often", "sometimes", "often", "often", "sometimes", "rarely"]
CALL_CHAIN = ["leaf", "inner", "middle", "outer", "main_loop", "start", "_start"]


def depth(cpu):
    return 16 if cpu in ("bdx", *AMD_CPUS) else 32


def in_user_mode(branch):
    """perf gives 0 for a kernel address that was not asked for."""
    return all(0 < address < KERNEL_START for address in branch)


def user_stacks(result, program, *options):
    """The stacks that lie wholly in user mode, oldest branch first.  No branch may be false."""
    stacks = [[(int(source, 16), int(target, 16))
               for source, target in reversed(re.findall(r"0x(\w+)/0x(\w+)/", line))]
              for line in perf_script(result, "ip,brstack", *options).splitlines()]
    for stack in stacks:
        for source, target in filter(in_user_mode, stack):
            expect(program.is_branch(source, target),
                   f"{source:#x} -> {target:#x} is no branch of the workload")
    user = [stack for stack in stacks if stack and all(map(in_user_mode, stack))]
    expect(len(user) >= max(MIN_SAMPLES, len(stacks) // 2),
           f"only {len(user)} of {len(stacks)} samples hold the workload's branches")
    return user


def calls_in_order(program, stack):
    callees = [program.function(target) for source, target in stack if program.is_call(source)]
    return " ".join(callees) in " ".join(CALL_CYCLE * len(stack))


def expect_nearly_all(stacks, is_good, what):
    """The first stacks after an exec or a context switch may be short, or hold start-up code."""
    good = sum(map(is_good, stacks))
    expect(good >= 0.95 * len(stacks), f"only {good} of {len(stacks)} stacks {what}")
    return f"{good} of {len(stacks)} stacks {what}"


def judge_any_branch(result):
    program = Workload("branches")

    def is_good(stack):
        return (len(stack) == depth(result.cpu) and calls_in_order(program, stack)
                and all(program.falls_through(older[1], newer[0])
                        for older, newer in zip(stack, stack[1:])))

    return expect_nearly_all(user_stacks(result, program), is_good, "are full and miss no branch")


@check("perf record -b -c 30011 branches 400000")
def branches(result):
    return judge_any_branch(result)


@check("perf record -b branches 400000")
def default_branches(result):
    """At perf's own frequency, the emulated CPU spends most of its time on PMIs."""
    return judge_any_branch(result)


@check("perf record -e cycles:u -c 10007 -j any,u branches")
def user_branches(result):
    return judge_any_branch(result)


@check("perf record -e cycles:u -c 10007 -j any_call,u branches")
def calls(result):
    program = Workload("branches")
    stacks = user_stacks(result, program)
    expect(all(program.is_call(source) for stack in stacks for source, _ in stack),
           "a record is not a call")
    return expect_nearly_all(
        stacks, lambda stack: len(stack) == depth(result.cpu) and calls_in_order(program, stack),
        "are full and miss no call")


@check("perf record -e cycles:u -c 10007 --call-graph lbr callchain")
def call_graph(result):
    chains = [re.findall(r"^\s*\w+ (\S+)$", sample, re.M)
              for sample in perf_script(result, "ip,sym").split("\n\n")]
    in_leaf = [chain for chain in chains if chain[:1] == ["leaf"]]
    expect(len(in_leaf) >= MIN_SAMPLES, f"only {len(in_leaf)} samples are in leaf()")
    # perf lists both the sampled address and the target of the last call.
    wrong = [chain for chain in in_leaf if chain not in (CALL_CHAIN, ["leaf"] + CALL_CHAIN)]
    expect(not wrong, f"{len(wrong)} of {len(in_leaf)} chains are wrong, such as {wrong[:1]}")
    return f"{len(in_leaf)} true chains"


def cost_per_exit(machine, *cases):
    """The host's MSR accesses for each VM exit of these cases of vmx_pmu_lbr_state_test."""
    arguments = [word for case in cases for word in ("-t", case)]
    process = machine.run("--stats", "--add", BUILD / "selftests/vmx_pmu_lbr_state_test", "--",
                          "vmx_pmu_lbr_state_test", *arguments)
    counts = runner.stats_of(process)
    expect(counts["exits"] >= 2000 * len(cases), f"only {counts['exits']} exits")
    return (counts["reads"] + counts["writes"]) / counts["exits"]


@runner.check
def lazy_lbrs(machine):
    """One access on each exit of either case would add half an access to their average."""
    absent = cost_per_exit(machine, "exits_without_lbrs")
    present = cost_per_exit(machine, "exits_with_lbrs_unused", "exits_while_recording")
    expect(present < absent + 0.4,
           f"{present:.2f} host MSR accesses for each exit with LBRs, and {absent:.2f} without")
