# SPDX-License-Identifier: GPL-2.0-only
"""make deb.  The toy kernel's package is its configuration."""

import gzip
import lzma

from sandbox import Sandbox, put

HOST = ("CONFIG_X86_64=y\nCONFIG_MODULES=y\nCONFIG_PERF_EVENTS=y\nCONFIG_VIRTUALIZATION=y\n"
        "CONFIG_KVM=m\nCONFIG_KVM_INTEL=m\nCONFIG_DEBUG_INFO_BTF=y\n")
IMAGE = "build/deb/linux-image-7.3.8-vpmu.deb"


class Deb(Sandbox):
    def deb(self, config, fails=None):
        put(self.tmp, {"my $config": config})
        return self.make("deb", "CONFIG=~/my $config", f"LINUX={self.linux}", "PACKAGES=dpkg",
                         "DEB_PACKAGES=", fails=fails)

    def packaged(self):
        return (self.top / IMAGE).read_text()

    def test_a_config_is_used_as_it_is_however_it_was_saved(self):
        for config in (HOST, gzip.compress(HOST.encode()), lzma.compress(HOST.encode()),
                       HOST.replace("\n", "\r\n")):
            output = self.deb(config)
            self.assertEqual(self.packaged(), HOST)
            self.assertTrue(output.endswith(f"packages\n{IMAGE}\n"), output)
            self.assertNotIn("Setting", output)

    def test_what_a_host_cannot_do_without_is_changed_aloud(self):
        own = f'CONFIG_SYSTEM_REVOCATION_KEYS="{self.tmp}/.gitconfig"\n'
        without_kvm = HOST.replace("CONFIG_KVM=m\nCONFIG_KVM_INTEL=m", "# CONFIG_KVM is not set")
        output = self.deb(without_kvm + 'CONFIG_SYSTEM_TRUSTED_KEYS="debian/canonical-certs.pem"\n'
                          + 'CONFIG_MODULE_SIG_KEY="/no/such.pem"\nCONFIG_LOCALVERSION="-My_Host"\n'
                          + "CONFIG_UNKNOWN=y\n" + own)
        for line in ("CONFIG_KVM=m", "CONFIG_KVM_INTEL=m", 'CONFIG_SYSTEM_TRUSTED_KEYS=""',
                     'CONFIG_MODULE_SIG_KEY="certs/signing_key.pem"',
                     'CONFIG_LOCALVERSION="-my-host"'):
            self.assertIn(f"{line}\n", self.packaged())
            self.assertIn(f"Setting {line}: ", output)
        self.assertIn(own, self.packaged())
        self.assertIn("CONFIG_UNKNOWN: y -> gone\n",
                      (self.top / "build/deb/config.changes").read_text())

    def test_a_bad_config_names_the_cause_and_keeps_the_last_package(self):
        self.deb(HOST)
        for config, cause in (("Dear Sam,\n", "my $config:1: expected CONFIG_NAME=VALUE"),
                              ("CONFIG_ARM64=y\n", "lacks CONFIG_X86_64=y"),
                              (gzip.compress(HOST.encode())[:-20], "it is damaged"),
                              (HOST + "# CONFIG_CPU_SUP_INTEL is not set\n", "CPU_SUP_INTEL off"),
                              (HOST + "CONFIG_NO_APIC=y\n", "something that CONFIG_KVM depends")):
            self.deb(config, fails=cause)
        self.make("deb", "PACKAGES=dpkg", "DEB_PACKAGES=", fails="make deb CONFIG=")
        self.assertEqual(self.packaged(), HOST)
