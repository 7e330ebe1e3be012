# SPDX-License-Identifier: GPL-2.0-only
"""make deb.  The toy kernel's package is its configuration."""

import gzip
import lzma

import pytest

from sandbox import put

HOST = ("CONFIG_X86_64=y\nCONFIG_MODULES=y\nCONFIG_PERF_EVENTS=y\nCONFIG_VIRTUALIZATION=y\n"
        "CONFIG_KVM=m\nCONFIG_KVM_INTEL=m\nCONFIG_DEBUG_INFO_BTF=y\n")
IMAGE = "build/deb/linux-image-7.3.8-vpmu.deb"


def deb(box, config, fails=None):
    put(box.tmp, {"my $config": config})
    return box.make("deb", "CONFIG=~/my $config", f"LINUX={box.linux}", "PACKAGES=dpkg",
                    "DEB_PACKAGES=", fails=fails)


def packaged(box):
    return (box.top / IMAGE).read_text()


@pytest.mark.parametrize("config", [
    HOST, gzip.compress(HOST.encode()), lzma.compress(HOST.encode()), HOST.replace("\n", "\r\n"),
], ids=["plain", "gzip", "xz", "crlf"])
def test_a_config_is_used_as_it_is_however_it_was_saved(box, config):
    output = deb(box, config)
    assert packaged(box) == HOST
    assert output.endswith(f"packages\n{IMAGE}\n"), output
    assert "Setting" not in output


def test_a_config_for_amd_alone_stays_so(box):
    config = HOST.replace("INTEL", "AMD")
    assert "Setting" not in deb(box, config + "# CONFIG_CPU_SUP_INTEL is not set\n")
    assert "CONFIG_KVM_AMD=m" in packaged(box) and "KVM_INTEL" not in packaged(box)


def test_what_a_host_cannot_do_without_is_changed_aloud(box):
    own = f'CONFIG_SYSTEM_REVOCATION_KEYS="{box.tmp}/.gitconfig"\n'
    without_kvm = HOST.replace("CONFIG_KVM=m\nCONFIG_KVM_INTEL=m", "# CONFIG_KVM is not set")
    output = deb(box, without_kvm + 'CONFIG_SYSTEM_TRUSTED_KEYS="debian/canonical-certs.pem"\n'
                 + 'CONFIG_MODULE_SIG_KEY="/no/such.pem"\nCONFIG_LOCALVERSION="-My_Host"\n'
                 + "CONFIG_UNKNOWN=y\n" + own)
    for line in ("CONFIG_KVM=m", "CONFIG_KVM_INTEL=m", "CONFIG_KVM_AMD=m",
                 'CONFIG_SYSTEM_TRUSTED_KEYS=""', 'CONFIG_MODULE_SIG_KEY="certs/signing_key.pem"',
                 'CONFIG_LOCALVERSION="-my-host"'):
        assert f"{line}\n" in packaged(box)
        assert f"Setting {line}: " in output
    assert own in packaged(box)
    assert "CONFIG_UNKNOWN: y -> gone\n" in (box.top / "build/deb/config.changes").read_text()


@pytest.mark.parametrize("config, cause", [
    ("Dear Sam,\n", "my $config:1: expected CONFIG_NAME=VALUE"),
    ("CONFIG_ARM64=y\n", "lacks CONFIG_X86_64=y"),
    (gzip.compress(HOST.encode())[:-20], "it is damaged"),
    (HOST + "# CONFIG_CPU_SUP_INTEL is not set\n# CONFIG_CPU_SUP_AMD is not set\n",
     "CPU_SUP_AMD off"),
    (HOST + "CONFIG_NO_APIC=y\n", "something that CONFIG_KVM depends"),
], ids=["letter", "arm64", "cut short", "no vendor", "no apic"])
def test_a_bad_config_names_the_cause_and_keeps_the_last_package(box, config, cause):
    deb(box, HOST)
    deb(box, config, fails=cause)
    assert packaged(box) == HOST


def test_no_config_shows_the_usage_and_keeps_the_last_package(box):
    deb(box, HOST)
    box.make("deb", "PACKAGES=dpkg", "DEB_PACKAGES=", fails="make deb CONFIG=")
    assert packaged(box) == HOST
