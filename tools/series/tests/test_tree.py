# SPDX-License-Identifier: GPL-2.0-only
"""make tree and make export."""

import shutil

from sandbox import FIRST, SECOND, SERIES, Sandbox, put, replace


class Assemble(Sandbox):
    def test_assembles_topics_patches_and_our_files(self):
        self.assemble()
        self.assertEqual(self.git("log", "--reverse", "--format=%s", "base..").split("\n"),
                         ["Topic: lbr", "KVM: Add the freeze", "Topic: pebs",
                          'KVM: Quote "$HOME" & `true`'])
        self.assertEqual((self.tree / "kvm/pmu.c").read_text(), "one\n2\nthree\nfour\n")
        self.assertEqual(self.git("show", "HEAD~2:kvm/freeze.c"), "freeze")

    def test_reassembly_touches_only_what_changed(self):
        self.assemble()
        before = (self.tree / "kvm/pmu.c").stat().st_mtime_ns
        put(self.top, {"kvm/freeze.c": "colder\n"})
        self.make("tree")
        self.assertEqual((self.tree / "kvm/freeze.c").read_text(), "colder\n")
        self.assertEqual((self.tree / "kvm/pmu.c").stat().st_mtime_ns, before)

    def test_files_as_editors_save_them_give_the_same_commits(self):
        self.assemble()
        head = self.git("rev-parse", "HEAD")
        files = SERIES | {"patches/series": SERIES["patches/series"].replace("\n", " \t\n")}
        for newline in ("\r\n", "\r"):
            shutil.rmtree(self.tree)
            put(self.top, {name: "\ufeff" + text.rstrip("\n").replace("\n", newline)
                           for name, text in files.items()})
            self.make("tree")
            self.assertEqual(self.git("rev-parse", "HEAD"), head)

    def test_a_broken_series_names_the_cause_and_resumes(self):
        self.assemble()
        head = self.git("rev-parse", "HEAD")
        for name, old, new, cause in (
                (SECOND, " three", " drei", f"{SECOND} does not apply"),
                (SECOND, "kvm/pmu.c", "kvm/freeze.c", "kvm/freeze.c enters the series whole"),
                (SECOND, "Fri, 02 Jan", "Soon", "is not a mail's date"),
                (FIRST, "Adds: kvm/freeze.c", "Adds: kvm/gone.c", "needs kvm/gone.c"),
                (FIRST, "Adds: kvm/freeze.c", "Adds: ../.gitconfig", "not a plain path"),
                (FIRST, "Adds: kvm/freeze.c", "Adds: Makefile", "Linux has already"),
                ("patches/pebs/cover-letter.txt", "KVM: PEBS\n\nMore.", "", "letter.txt is empty"),
                ("patches/series", SERIES["patches/series"], "", "patches/series names no patch"),
                ("patches/series", "lbr/KVM", "lbr/Typo", "patches/series:4 needs"),
                ("patches/series", "pebs/", "", "patches/series:6: expected TOPIC/")):
            replace(self.top / name, old, new)
            self.make("tree", fails=cause)
            self.assertEqual(self.git("rev-parse", "HEAD"), head)
            put(self.top, SERIES)
        self.make("tree")

    def test_unexported_work_is_never_discarded(self):
        self.assemble()
        put(self.tree, {"kvm/new.c": "new\n"})
        self.make("tree", fails="uncommitted changes (kvm/new.c)")
        self.make("export", fails="uncommitted changes (kvm/new.c)")
        self.commit({}, "-m", "KVM: New")
        head = self.git("rev-parse", "HEAD")
        self.make("patches", fails="unexported commits")
        self.make("apply", f"LINUX={self.linux}", fails="unexported commits")
        put(self.top, {"kvm/freeze.c": "colder\n"})
        self.make("build/linux.id", fails="the checkout changed (kvm/freeze.c), and so did")
        self.git("rebase", "--exec", "false", "HEAD~", fails="execution failed")
        self.make("build/linux.id", fails="rebase is under way")
        self.make("export", fails="rebase is under way")
        self.git("rebase", "--abort")
        self.assertEqual(self.git("rev-parse", "HEAD"), head)

        self.make("export")
        self.make("tree")
        self.assertEqual(self.git("show", "HEAD:kvm/freeze.c", "HEAD:kvm/new.c"), "colder\nnew")

    def test_a_series_moves_to_a_base_on_which_it_conflicts(self):
        self.assemble()
        put(self.linux, {"kvm/pmu.c": "uno\ntwo\nthree\n"})
        self.make("tree", f"LINUX={self.linux}", fails=f"{FIRST} does not apply")
        self.git("rebase", "-Xtheirs", "--onto", "upstream", "base")
        self.git("tag", "-f", "base", "upstream")
        self.make("export")
        self.assertIn("-uno", self.checkout()[FIRST])
        self.make("tree")


class Export(Sandbox):
    def test_export_changes_no_byte(self):
        self.assemble()
        self.make("export")
        self.assertEqual(self.checkout(), SERIES)
        # The same again, when every file has to be written anew.
        for path in (self.top / "kvm", self.top / "patches"):
            shutil.rmtree(path)
        (self.tree / ".git/series.json").unlink()
        self.make("export")
        self.assertEqual(self.checkout(), SERIES)

    def test_export_changes_no_byte_on_a_base_with_other_line_numbers(self):
        replace(self.top / FIRST, "@@ -1,3 +1,3 @@", "@@ -5,3 +5,3 @@")
        before = self.checkout()
        self.assemble()
        self.make("export")
        self.assertEqual(self.checkout(), before)

    def test_a_fixup_to_our_file_changes_that_file_alone(self):
        self.assemble()
        self.commit({"kvm/freeze.c": "colder\n"}, "--fixup=HEAD~2")
        self.make("export", fails="--autosquash")
        self.squash()
        self.make("export")
        self.assertEqual(self.checkout(), SERIES | {"kvm/freeze.c": "colder\n"})
        self.make("tree")

    def test_edits_to_one_file_on_both_sides_both_stay(self):
        self.assemble()
        self.commit({"kvm/freeze.c": "tree\n"}, "--fixup=HEAD~2")
        self.squash()
        put(self.top, {"kvm/freeze.c": "checkout\n"})
        self.make("export", fails="kvm/freeze.c changed both in the checkout and in build/linux")
        self.assertEqual(self.checkout(), SERIES | {"kvm/freeze.c": "checkout\n"})
        put(self.top, SERIES)
        self.make("export")
        self.assertEqual(self.checkout()["kvm/freeze.c"], "tree\n")

    def test_new_and_dropped_patches_survive_a_fresh_tree(self):
        self.assemble()
        self.git("reset", "--hard", "HEAD~2")
        (self.tree / "kvm/x86.c").unlink()
        self.commit({"kvm/run": "#!/bin/sh\n"}, "-m", "KVM: Swap files")
        work = self.git("log", "--format=%T %an %ad %B")
        self.make("export")
        self.assertFalse((self.top / "patches/pebs").exists())
        shutil.rmtree(self.tree)
        self.make("tree")
        self.assertEqual(self.git("log", "--format=%T %an %ad %B"), work)

    def test_export_refuses_what_the_series_cannot_hold(self):
        self.assemble()
        head = self.git("rev-parse", "HEAD")
        for files, message, cause in (
                ({"kvm/freeze.c": "later\n"}, "KVM: Later", "enters the series whole"),
                ({"kvm/dos.c": "dos\r\n"}, "KVM: DOS", "cannot hold kvm/dos.c"),
                ({"kvm/a.c": "a\n"}, "KVM: Cut\n\nA\n---\nB", "would cut its changelog"),
                ({"kvm/a.c": "a\n"}, "KVM: Add the freeze!\nmore", "empty line"),
                ({"tools/pmusim/kernel.config": "a\n"}, "KVM: Clash", "changed both"),
                ({}, "KVM: Nothing", "it is empty"),
                ({}, "Topic: ../up\n\nCover", "one-word name"),
                ({}, "Topic: idle\n\nCover", "topic idle has no patches")):
            self.commit(files, "-m", message)
            self.make("export", fails=cause)
            self.assertEqual(self.checkout(), SERIES)
            self.git("reset", "--hard", head)
