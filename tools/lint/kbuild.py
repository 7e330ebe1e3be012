# SPDX-License-Identifier: GPL-2.0-only
"""Build parts of the kernel, or of its selftests, as they are at one commit."""

from pathlib import Path, PurePosixPath

import symbols
from symbols import Objects
from workshop import HERE, Failure, Workshop, digest, must

CLANG = "clang-19"
SELFTESTS = "tools/testing/selftests"
KERNEL = (":!tools", ":!Documentation", ":!MAINTAINERS")

# A change to how things are built makes the memory of earlier builds worthless.
RECIPE = [(HERE / name).read_text() for name in ("kbuild.py", "symbols.py", "workshop.py")]


class Kernel:
    """One of the configurations in configs/."""

    def __init__(self, shop: Workshop, name: str) -> None:
        self.shop = shop
        self.obj = shop.tree / f".{name}"
        self.fragments = [HERE / f"configs/{part}.config" for part in ("common", name)]
        compiler = CLANG if name == "clang" else "gcc"
        self.options = [f"O={self.obj.name}", f"CC={compiler}", "W=1"]
        self.setup = digest([path.read_text() for path in self.fragments],
                            must(compiler, "--version"))
        self.clean = False

    def configure(self, commit: str) -> None:
        self.shop.checkout(commit)
        stamp = self.obj / "setup"
        setup = digest(self.setup, self.shop.content(commit, "*Kconfig*"))
        if not stamp.exists() or stamp.read_text() != setup:
            must(HERE / "../series/configure", self.shop.tree, self.obj.name, *self.fragments)
            self.shop.make(*self.options, "olddefconfig")
            stamp.write_text(setup)

    def make(self, commit: str, targets: list[str]) -> None:
        self.configure(commit)
        # Only a compiler that runs can warn, so trust no object that may have had a warning.
        if not self.clean:
            for name in self.compiled(""):
                (self.obj / name).unlink()
        self.clean = False
        self.shop.make(*self.options, *targets)
        self.clean = True

    def compiled(self, target: str) -> list[str]:
        """The objects that TARGET, a folder or an object, has had from a source file."""
        found = []
        globs = [target if target.endswith(".o") else f"{target}**/*.o"]
        if target == "arch/x86/kvm/":
            globs.append("virt/kvm/*.o")    # that folder's Makefile builds these too
        for path in (path for glob in globs for path in self.obj.glob(glob)):
            name, command = path.relative_to(self.obj), path.with_name(f".{path.name}.cmd")
            if name.parts[0] not in ("scripts", "tools") and command.exists() \
                    and "\nsource_" in command.read_text():
                found.append(str(name))
        return sorted(found)

    def build(self, commit: str, targets: list[str]) -> Objects:
        def anew(missing: list[str]) -> dict[str, Objects]:
            self.make(commit, missing)
            names = {target: self.compiled(target) for target in missing}
            objects = symbols.read(self.obj, sum(names.values(), []))
            return {target: {name: objects[name] for name in names[target]} for target in missing}

        # A folder must not keep the object of a file that it no longer builds.
        self.clean &= all(target.endswith(".o") for target in targets)
        key = digest(RECIPE, self.setup, self.shop.content(commit, *KERNEL))
        return {name: entry for objects in self.shop.recall(key, targets, anew).values()
                for name, entry in objects.items()}


def check_listed(shop: Workshop, commit: str, source: str) -> None:
    """Kbuild compiles any object that it is asked for, even one that no kernel would hold."""
    path = PurePosixPath(source).with_suffix(".o")
    for folder in path.parents[:2]:
        name = f"{commit}:{folder}/Makefile"
        if shop.git("ls-tree", commit, f"{folder}/Makefile") and any(
                str(path.relative_to(folder)) in line.split() for line in shop.git("show", name)):
            return
    raise Failure(f"no Makefile lists {path}")


class Selftests:
    def __init__(self, shop: Workshop) -> None:
        self.shop = shop
        self.compiler = must("gcc", "--version")
        self.headers: list[str] = []

    def build(self, commit: str, sources: list[str]) -> None:
        """Compile SOURCES, and link those that are not part of a library."""
        def anew(missing: list[str]) -> dict[str, bool]:
            self.shop.checkout(commit)
            if self.headers != uapi:
                self.shop.make("O=.headers", "headers")
                self.headers = uapi
            for source in missing:
                self.make(*Path(source).relative_to(SELFTESTS).with_suffix("").parts)
            return dict.fromkeys(missing, True)

        uapi = self.shop.content(commit, "*/uapi/*")
        key = digest(RECIPE, self.compiler, uapi, self.shop.content(commit, "tools"))
        self.shop.recall(key, sources, anew)

    def make(self, folder: str, *parts: str) -> None:
        output = self.shop.tree / ".selftests" / folder
        target = output.joinpath(*parts).with_suffix(".o" if parts[0] == "lib" else "")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        uapi = self.shop.tree / ".headers/usr/include"
        # With V=1 the selftests print no "CC" lines of their own, so that -s makes them silent.
        self.shop.make(f"OUTPUT={output}", f"LINUX_HDR_PATH={uapi}",
                       f"KHDR_INCLUDES=-isystem {uapi}", "EXTRA_CFLAGS=-g0 -Werror",
                       "USERCFLAGS=-Werror", "V=1", target, folder=f"{SELFTESTS}/{folder}")
