# SPDX-License-Identifier: GPL-2.0-only
"""Sources, kernel builds and the count of results."""

from sandbox import Sandbox, put, replace

PATCHED = "build/patched/bzImage"


class Fetch(Sandbox):
    def base(self):
        return self.git("show", "base:kvm/x86.c")

    def test_linux_is_a_tarball_a_git_tree_or_a_url_and_is_remembered(self):
        self.call("tar", "-czf", self.tmp / "a b.tgz", "-C", self.tmp, self.linux.name)
        self.make("tree", "LINUX=~/a b.tgz")
        self.assertEqual(self.base(), "x86")
        put(self.linux, {"kvm/x86.c": "tagged\n"})
        self.linux_as_git()
        self.git("tag", "v7.3.8", cwd=self.linux)
        put(self.linux, {"kvm/x86.c": "newest\n"})
        self.make("tree", f"LINUX={self.linux}", fails="uncommitted changes")
        self.git("commit", "-am", "Newest", cwd=self.linux)
        self.assemble()
        self.assertEqual(self.base(), "newest")
        self.make("tree", f"LINUX={self.linux.as_uri()}#v7.3.8")
        self.make("tree")
        self.assertEqual(self.base(), "tagged")

    def test_a_bad_source_names_the_cause_and_keeps_the_last(self):
        self.make("tree", fails="cannot download linux-source-7.3 (or give LINUX=")
        self.assemble()
        self.make("tree", "LINUX=/no/such", fails="LINUX=/no/such:\n    no such file")
        self.make("tree", "LINUX=Makefile", fails="does not look like a tar archive")
        self.make("tree", "LINUX=patches", fails="not a Linux source tree")
        self.make("tree", "LINUX=file:///no/such", fails="cannot use LINUX=file:///no/such")
        self.make("build/src/bochs.id", "BOCHS=patches", fails="it has no bochs.h")
        replace(self.linux / "Makefile", "VERSION = 7", "VERSION = 6")
        self.make("tree", f"LINUX={self.linux}", fails="it is Linux 6.3.8")
        self.make("tree")
        self.assertEqual(self.base(), "x86")

    def test_the_stable_tree_stands_in_when_debian_drops_the_package(self):
        self.linux_as_git()
        self.git("tag", "v7.3.8", cwd=self.linux)
        self.git("config", "--global", f"url.{self.linux.as_uri()}.insteadOf",
                 "https://git.kernel.org/pub/scm/linux/kernel/git/stable/linux.git", cwd=self.tmp)
        put(self.tmp, {"bin/apt-get": "#!/bin/sh\necho file:/mirror\n",
                       "bin/apt-cache": "#!/bin/sh\n"})
        self.env["GIT_ALLOW_PROTOCOL"] = "file"
        self.assertIn("Debian no longer carries", self.make("tree"))
        self.assertEqual(self.base(), "x86")

    def test_a_user_is_told_which_packages_to_install(self):
        put(self.tmp, {"bin/id": "#!/bin/sh\necho 1000\n"})
        self.make("demo", "PACKAGES=dpkg absent-b absent-a",
                  fails="apt-get install absent-a absent-b\n")


class Build(Sandbox):
    def image(self, name="patched"):
        return (self.top / f"build/{name}/bzImage").read_text()

    def test_each_kind_of_edit_rebuilds_the_patched_kernel_alone(self):
        self.make(PATCHED, f"LINUX={self.linux}")
        self.assertEqual(self.make(PATCHED), "")
        put(self.top, {"kvm/freeze.c": "colder\n"})
        self.assertNotIn("stock", self.make(PATCHED))
        self.assertIn("colder", self.image())
        for text in ("edited\n", "edited again\n"):
            put(self.tree, {"kvm/x86.c": text})
            self.assertIn("unexported work", self.make(PATCHED))
            self.assertIn(text, self.image())
        self.commit({"kvm/x86.c": "committed\n"}, "-m", "KVM: Edit")
        self.make(PATCHED)
        self.assertIn("committed", self.image())
        self.assertEqual(self.image("stock"), "one\ntwo\nthree\nx86\n")

    def test_a_failed_build_shows_its_log_and_resumes(self):
        self.make(PATCHED, f"LINUX={self.linux}")
        (self.tree / "kvm/broken.c").symlink_to("nowhere")
        self.make(PATCHED, fails="build/logs/patched.log:\n    test")
        (self.tree / "kvm/broken.c").unlink()
        self.make(PATCHED)

    def test_every_option_must_take(self):
        config = "tools/pmusim/kernel.config"
        put(self.top, {config: "CONFIG_UNKNOWN=y\n"})
        for _ in range(2):
            self.make(PATCHED, f"LINUX={self.linux}", fails="CONFIG_UNKNOWN=y did not take")
        put(self.top, {config: "KVM=y\n"})
        self.make(PATCHED, fails=f"{config}:1: expected CONFIG_NAME=VALUE")
        put(self.top, {config: ""})
        self.make(PATCHED, fails=f"{config} is empty")
        put(self.top, {config: "\ufeffCONFIG_KVM=y \r\n# CONFIG_TINY is not set"})
        self.make(PATCHED)
        self.assertEqual((self.tree / ".obj/.config").read_text(), "CONFIG_TINY=n\nCONFIG_KVM=y\n")

    def test_only_test_full_runs_the_slow_rows(self):
        put(self.top, {"tests/matrix": '#!/bin/sh\necho "ok matrix [$*]"\n'})
        replace(self.top / "Makefile", "matrix: programs $(B)/selftests.id", "matrix:")
        replace(self.top / "Makefile", "full: $(B)/rt/bzImage", "full:")
        for target, options in (("test", ""), ("test-full", "--full")):
            self.assertEqual(self.make(target, "PACKAGES=dpkg", "TEST_PACKAGES=", "QUICK_SUITES=",
                                       "FULL_SUITES=test-matrix-full"),
                             f"ok matrix [{options}]\n1 passed, 0 failed\n")

    def test_all_suites_run_and_count(self):
        put(self.top, {"tools/pmusim/pmusim.mk": "good: ; echo ok a; echo ok b\n"
                                                 "bad: ; echo not ok c\n"
                                                 "dies: ; echo ok d; false\n"
                                                 "silent: ; :\n"})
        test = ("test", "PACKAGES=dpkg", "TEST_PACKAGES=")
        self.assertTrue(self.make(*test, "SUITES=good").endswith("\n2 passed, 0 failed\n"))
        output = self.make(*test, "SUITES=bad dies silent good", fails="not ok dies")
        self.assertTrue(output.endswith("\n3 passed, 3 failed\n"))
