# SPDX-License-Identifier: GPL-2.0-only
"""The kit's scripts, on hosts that pmusim cannot be and with selftests that misbehave."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[3]

# A patched Ice Lake server, as "facts" describes pmusim's.
HOST = {
    "cpu.intel": 1, "cpu.vmx": 1, "cpu.version": 5, "flag.vmx": 1, "flag.ept": 1, "flag.pebs": 1,
    "perf.driver": 1, "perf.slots": 1, "perf.branches": 32, "kvm.enable_pmu": "Y",
    "kvm_intel.ept": "Y", "kvm_intel.enable_mediated_pmu": "N",
    "kvm_intel.enable_extended_pmu": "Y", "kvm.on_request": 1, "kvm.version": 5,
    "kvm.lbr": "legacy", "kvm.topdown": "PERF_METRICS", "kvm.pebs": "adaptive",
}
AMD = {"cpu.intel": 0, "cpu.amd": 1, "cpu.svm": 1, "flag.svm": 1, "cpu.version": 2,
       "cpu.lbr": "version 2", "perf.ibs": 1, "kvm_amd.npt": "Y", "kvm_amd.lbrv": 1,
       "kvm_amd.vnmi": "Y", "kvm_amd.enable_mediated_pmu": "N", "kvm_amd.enable_extended_pmu": "N",
       "kvm.version": 2, "kvm.lbr": None}
ARCH_LBR = {"cpu.arch_lbr": 1}
MEDIATED = {"kvm_intel.enable_mediated_pmu": "Y"}
ARCH_PEBS = MEDIATED | {"cpu.version": 6, "cpu.arch_pebs": 1, "kvm.version": 6, "kvm.pebs": None}
GUESTS = {f"vm{n}.{name}": HOST[f"kvm.{name}"]
          for n in (1, 2) for name in ("version", "lbr", "topdown", "pebs")}
SELFTESTS = {
    "good": "echo ok 1 a; echo ok 2 b",
    "plain": "true",
    "absent": "echo '1..0 # SKIP - No such hardware'; exit 4",
    "mixed": "echo ok 1 a; echo 'ok 2 b # SKIP Too few CPUs'",
    "bad": "echo ok 1 a; echo not ok 2 b; exit 1",
    "crash": "echo ok 1 a; kill -KILL $$",
    "noisy": "echo '[2] WARNING: pmu.c:1' >>log",
    "sysctl": 'echo "ok 1 given [$*]"',
    "hotplug": "touch offline",
}
EFFECTS = {"sysctl": "throttle lowers a rate", "hotplug": "all takes CPUs offline"}


class Kit:
    def __init__(self, tmp):
        self.tmp = tmp
        self.top = self.tmp / "it's a kit"
        shutil.copytree(PROJECT / "build/kit", self.top)
        self.script("bin/id", "echo 0")
        self.script("bin/dmesg", "cat log")
        self.script(self.top / "ask-cpu", 'echo "  asked with $*"')
        (self.tmp / "log").write_text("[1] WARNING: from before\n")
        for name, text in SELFTESTS.items():
            self.script(self.top / "selftests" / name, text)
        (self.top / "selftests.list").write_text(
            "".join(f"{name} {EFFECTS.get(name, '')}\n" for name in SELFTESTS))

    def script(self, name, text):
        (self.tmp / name).parent.mkdir(exist_ok=True)
        (self.tmp / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.tmp / name).chmod(0o755)

    def host(self, changes={}):
        lines = [f"{name} {value}" for name, value in (HOST | changes).items() if value is not None]
        self.script(self.top / "facts", "\n".join(["cat <<END", *lines, "END"]))

    def start(self, *args):
        return subprocess.run([self.top / "check", *args], cwd=self.tmp, timeout=200, text=True,
                              env={"PATH": f"{self.tmp}/bin:{os.environ['PATH']}"},
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def check(self, status, *args, says=()):
        report = self.tmp / "a report"
        report.unlink(missing_ok=True)
        result = self.start("--report", report, *args)
        assert result.returncode == status, result.stdout
        for text in says:
            assert re.search(text, result.stdout)
            if status != 2:
                assert re.search(text, report.read_text())
        return result.stdout


@pytest.fixture
def kit(tmp_path):
    kit = Kit(tmp_path)
    yield kit
    shutil.rmtree(kit.top)      # pytest keeps tmp_path, and the static programs are large


def test_this_machine_is_told_if_it_cannot_run_guests(kit):
    output = kit.start("--no-tests").stdout
    told = re.search(r"no (VMX|SVM)|(VMX|SVM) is off", output)
    flags = Path("/proc/cpuinfo").read_text().split()
    assert bool(told) == {"vmx", "svm"}.isdisjoint(flags), output
    assert len(list(kit.tmp.glob("kvm-vpmu-report-*.txt"))) == 1


@pytest.mark.parametrize("changes, cause", [
    ({"cpu.intel": 0}, "neither Intel's nor AMD's"),
    (AMD | {"cpu.svm": 0}, "no SVM: the CPU lacks it"),
    (AMD | {"flag.svm": None}, "SVM is off"),
    (AMD | {"kvm_amd.npt": None}, "modprobe kvm_amd"),
    ({"cpu.vmx": 0, "cpu.version": 0, "cpu.virtual": 1},
     "no VMX: this is a virtual machine.*\n.*no PMU: this is a virtual machine"),
    ({"flag.vmx": None}, "enable VT-x in the firmware"),
    ({"cpu.hybrid": 1, "perf.driver": None}, "hybrid"),
    ({"perf.driver": None}, "perf does not drive the PMU"),
    ({"kvm_intel.ept": None}, "modprobe kvm_intel"),
    ({"kvm.enable_pmu": "N", "kvm.version": 0}, "kvm.enable_pmu is 0"),
    ({"kvm.errno": 2, "kvm.error": "/dev/kvm: gone"}, "not work: /dev/kvm: gone"),
])
def test_an_obstacle_is_named_and_no_test_runs(kit, changes, cause):
    kit.host(changes)
    kit.check(4, says=[cause, "No selftest was run"])


@pytest.mark.parametrize("changes, cause", [
    ({"kvm.pebs": None}, r"PEBS\) +no: the CPU's PEBS is not safe under EPT"),
    (AMD | {"kvm_amd.lbrv": 0}, "kvm_amd.lbrv is 0"),
    (AMD | {"kvm_amd.vnmi": "N"}, "kvm_amd.vnmi is 0"),
    (AMD | {"cpu.version": 1, "cpu.lbr": None}, "(?s)lacks LBR version 2.*older than Zen 4"),
    ({"kvm.pebs": None, "kvm_intel.ept": "N", "flag.ept": None}, "CPU has no EPT"),
    (ARCH_PEBS | {"kvm_intel.enable_arch_pebs": "Y"}, "VMX cannot translate PEBS"),
    (ARCH_PEBS | {"kvm_intel.enable_arch_pebs": "N"},
     r"PEBS\) +no: it needs the module parameter kvm_intel.enable_arch_pebs=1"),
    ({"kvm.lbr": None, "cpu.arch_lbr": 1}, "cannot switch IA32_LBR_CTL"),
    ({"kvm.topdown": None}, "Topdown +no: the cause is unknown"),
    ({}, "QEMU is not installed"),
])
def test_a_missing_feature_has_its_cause(kit, changes, cause):
    kit.host(changes)
    kit.check(0, "--no-tests", says=[cause])


@pytest.mark.parametrize("setting, cause", [
    ("host", "it needs migratable=off"),
    ("host,migratable=off,-ds", "one of its options"),
    ("host,host-pmu-caps=on,-ds", "one of its options"),
])
def test_a_setting_is_not_asked_for_twice(kit, setting, cause):
    kit.host(GUESTS | {"qemu": "QEMU", "vm1.cpu": "host,migratable=off",
                       "vm2.cpu": setting, "vm2.pebs": None})
    kit.check(0, "--no-tests", says=[f"no PEBS: {cause}"])


@pytest.mark.parametrize("lbr, text", [
    (None, "no LBR: its CPU model"),
    ("legacy", "Linux may not use all"),
])
def test_a_named_model_is_told_the_hosts(kit, lbr, text):
    ours = "family=6,model=106"
    kit.host(GUESTS | {"qemu": "QEMU", "cpu.model": ours, "vm1.model": ours,
                       "vm1.cpu": "host,host-pmu-caps=on", "vm2.lbr": lbr,
                       "vm2.cpu": "Icelake-Server,pmu=on,host-pmu-caps=on",
                       "vm2.model": "family=6,model=134"})
    kit.check(0, "--no-tests", says=[f"{text}.*add {ours}"])


def test_the_way_in_is_named(kit):
    kit.host({"kvm_intel.enable_extended_pmu": "N"})
    kit.check(0, "--no-tests", says=["Topdown +yes", "host-pmu-caps=on",
                                     "set\n +kvm_intel.enable_extended_pmu=1"])
    kit.host()
    kit.check(0, "--no-tests", says=["other VMs are offered it too"])


@pytest.mark.parametrize("host, setting, remedy", [
    (ARCH_LBR, "host,hv-vpindex,hv-synic", "arch-lbr=off"),
    (ARCH_LBR, "host,migratable=on,hv_synic=on", "arch-lbr=off"),
    (ARCH_LBR, "max,hv-passthrough", "arch-lbr=off"),
    (ARCH_LBR, "SapphireRapids,pmu=on,+arch-lbr,hv-synic", "arch-lbr=off"),
    (ARCH_LBR, "SapphireRapids,pmu=on,hv-synic", None),
    (ARCH_LBR, "host,hv-synic,arch-lbr=off", None),
    (ARCH_LBR, "host,hv-synic,-arch-lbr,arch-lbr=on", None),
    (ARCH_LBR, "host,hv-synic,pmu=off", None),
    (ARCH_LBR, "host,hv-synic,hv-synic=off", None),
    (ARCH_LBR, "host,hv-synic,host-pmu-caps=on", None),
    ({}, "host,hv-synic", None),
    (MEDIATED, "host,migratable=off,pmu=off", "lbr-fmt=0"),
    (MEDIATED, "host,migratable=off,pmu=off,lbr-fmt=0", None),
    (MEDIATED | ARCH_LBR, "host,migratable=off,pmu=off", None),
    ({}, "host,migratable=off", "migratable=on"),
])
def test_what_the_parameter_breaks_is_named(kit, host, setting, remedy):
    kit.host(host | {"kvm_intel.enable_extended_pmu": "N", "vm1.cpu": setting,
                     "vm1.running": 2})
    harms = kit.check(0, "--no-tests").partition("=1 would break")[2]
    assert re.search(f"VMs: 2.\n.* {remedy}\n" if remedy else "No -cpu", harms)


@pytest.mark.parametrize("facts, text", [
    ({}, "running:\n  None.(?s:.*)No process holds one"),
    ({"stats": None}, "be root and mount debugfs(?s:.*)No process that you may inspect"),
    ({"running1": "7 5 0 2 2 2 0 2 0 my vmm"},
     r"7 \(my vmm\): mediated, extended, PerfMon version 5, LBR, PEBS\n +It keeps perf"),
    ({"running1": "7 2 1 0 0 0 0 0 0 a"}, r"7 \(a\): perf-backed, PerfMon version 2\n\n"),
    ({"running1": "7 0 0 0 0 0 0 0 0 a"}, r"7 \(a\): no PMU\n\n"),
    ({"event1": "9 -1 an agent"}, r"9 \(an agent\) has one for the whole system.\n +It keeps"),
    ({"event1": "9 -1 a", "skip_guests": 1}, "whole system.\n +It skips"),
    ({"event1": "9 -1 a", "event2": "10 11 perf"}, r"10 \(perf\) has one for process 11"),
])
def test_who_is_in_the_way_is_named(kit, facts, text):
    kit.host({"skip_guests": 0, "stats": 1} | facts)
    kit.check(0, "--no-tests", says=[text])


def test_a_vm_of_the_other_mode_is_not_held_to_this_one(kit):
    kit.host(GUESTS | {"qemu": "QEMU", "vm1.cpu": "host,host-pmu-caps=on", "vm2.version": 6,
                       "vm2.cpu": "host,host-pmu-caps=on,pmu-mode=mediated"})
    kit.check(0, "--no-tests", says=["in that mode: PerfMon version 6, LBR, topdown, PEBS"])


@pytest.mark.parametrize("left_out, valid", [("", True), (" xmlns:qemu='.*?'", False)])
def test_libvirt_accepts_the_manuals_domain(tmp_path, left_out, valid):
    manual = (PROJECT / "Documentation/guests.md").read_text()
    domain = re.search(r"^    <domain .*?</domain>$", manual, re.M | re.S)[0]
    (tmp_path / "domain.xml").write_text(re.sub(left_out, "", domain))
    result = subprocess.run(["virt-xml-validate", "domain.xml", "domain"], cwd=tmp_path,
                            capture_output=True, text=True)
    assert (result.returncode == 0) == valid, result.stderr


def test_a_skip_is_not_a_pass(kit):
    kit.host()
    kit.check(0, "good", "plain", "absent", "mixed", says=[
        "passed +good +2", "skipped +absent +No such hardware",
        "partly +mixed +1 passed, 1 skipped.*Too few CPUs", "\n4 passed, 0 failed, 2 skipped"])
    kit.check(4, "absent", says=["\n0 passed, 0 failed, 1 skipped"])


def test_a_failure_a_crash_and_a_new_warning_count(kit):
    kit.host()
    kit.check(1, "bad", "crash", "good", says=["FAILED +bad", "FAILED +crash.*status 137",
                                               "\n4 passed, 2 failed, 0 skipped"])
    assert "not ok 2 b" in (kit.tmp / "a report").read_text()
    kit.check(1, "noisy", says=["FAILED +the kernel's log"])
    assert "from before" not in (kit.tmp / "a report").read_text()


def test_what_changes_the_host_runs_only_when_asked(kit):
    kit.host()
    kit.check(0, "sysctl", "hotplug", says=["left out +hotplug +all: it takes CPUs offline"])
    assert "given [-T throttle]" in (kit.tmp / "a report").read_text()
    assert not (kit.tmp / "offline").exists()
    kit.check(0, "--intrusive", "sysctl", "hotplug")
    assert "given []" in (kit.tmp / "a report").read_text()
    assert (kit.tmp / "offline").exists()


def test_registers_are_written_only_when_asked(kit):
    kit.host()
    assert "asked with" not in kit.check(0, "good", says=["they need --intrusive"])
    kit.check(0, "--intrusive", "good", says=["asked with --intrusive", "passed +good"])
    assert "passed" not in kit.check(0, "--intrusive", "--no-tests", says=["asked with"])
    result = subprocess.run([PROJECT / "build/kit/ask-cpu"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "only with --intrusive" in result.stderr


@pytest.mark.parametrize("text, status, says", [
    ("echo busy; exit 4", 0, "busy\n(.*\n)* +passed +good"),
    ("kill -KILL $$", 1, "status 137\n(.*\n)*No selftest was run"),
    (SELFTESTS["noisy"], 1, "FAILED +the kernel's log"),
])
def test_a_refusal_is_no_failure_but_a_crash_or_a_warning_is(kit, text, status, says):
    kit.host()
    kit.script(kit.top / "ask-cpu", text)
    kit.check(status, "--intrusive", "good", says=[says])


@pytest.mark.parametrize("text, answer, safe", [
    ('echo "ok 1 global.$2"', "yes", True),
    ("echo '1..0 # SKIP - No msr'; exit 4", "not asked: No msr", True),
    ("echo It wrote a record into host memory; exit 1", "no, which differs", False),
    ("kill -KILL $$", "unknown: .* 137", False),
    ("true", "unknown: .* 0", False),
])
def test_no_selftest_runs_unless_records_go_through_ept(kit, text, answer, safe):
    kit.host({"cpu.arch_pebs": 1, "kvm.pebs": "architectural"})
    kit.script(kit.top / "selftests/vmx_pmu_arch_pebs_isolation_test", text)
    output = kit.check(0 if safe else 1, "good", says=[f"EPT.\n.*CPU: {answer}\n"])
    assert ("WARNING: turn kvm_intel.enable_arch_pebs off" in output) == (not safe)
    assert ("good" in output) == safe, output


def test_ept_is_not_asked_about_without_architectural_pebs(kit):
    kit.script(kit.top / "selftests/vmx_pmu_arch_pebs_isolation_test", "true")
    kit.host({"cpu.arch_pebs": 1, "kvm.pebs": None})
    kit.check(0, "good", says=["not asked: it needs .* kvm_intel.enable_arch_pebs=1"])


def test_the_selftests_need_the_series_and_root(kit):
    kit.host({"kvm_intel.enable_extended_pmu": None})
    kit.check(4, "good", says=["without the series", "provoke the bugs"])
    kit.check(0, "good", "--intrusive")
    kit.host({"kvm_intel.enable_extended_pmu": "N"})
    kit.check(0, "good", says=["passed +good"])
    kit.script("bin/id", "echo 1000")
    kit.check(4, "good", "--intrusive", says=["need root"])


@pytest.mark.parametrize("word, cause", [
    ("--all", "unknown option --all"),
    ("--cpu", "--cpu needs a value"),
    ("../facts", "no test named"),
    ("--report=no/such/file", "cannot write"),
    ("--report=log", "log exists already"),
])
def test_bad_options_are_refused_and_overwrite_nothing(kit, word, cause):
    kit.host()
    kit.check(2, word, says=[cause])
    assert "from before" in (kit.tmp / "log").read_text()


def test_an_unlisted_selftest_is_not_packed(tmp_path):
    result = subprocess.run(["tools/kit/pack", tmp_path / "kit.tar.xz", "tree", "x86/new_test"],
                            cwd=PROJECT, capture_output=True, text=True)
    assert result.returncode == 1
    assert "add new_test to tools/kit/selftests.list" in result.stderr
