"""A real kube-apiserver on loopback. It has no controller and no node, so it judges objects and runs none."""

import json
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.support.parts import require
from tests.support.runs import wait_until
from tests.support.s3 import free_ports


def kustomize(folder):
    require(shutil.which("kubectl"), "kubectl is not on PATH")
    built = subprocess.run(["kubectl", "kustomize", folder], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return list(yaml.safe_load_all(built.stdout))


class Kube:
    def __init__(self, folder):
        for program in ("etcd", "kube-apiserver", "kubectl", "openssl"):
            require(shutil.which(program), f"{program} is not on PATH")
        self.folder = Path(folder)

    def __enter__(self):
        client, peer, port = free_ports(3)
        store, peers, token = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}", secrets.token_hex()
        self._client = [
            *("kubectl", "--kubeconfig=kubeconfig", "--cache-dir=cache", f"--token={token}"),
            *(f"--server=https://127.0.0.1:{port}", "--certificate-authority=certs/apiserver.crt"),
        ]
        (self.folder / "kubeconfig").touch()
        (self.folder / "tokens.csv").write_text(f"{token},tests,tests,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", self.folder / "accounts.key", "2048"], check=True)
        with ExitStack() as self._running:
            self._start(
                *("etcd", "--data-dir=etcd", "--unsafe-no-fsync", f"--initial-cluster=default={peers}"),
                *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
                *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            )
            server = self._start(
                *("kube-apiserver", f"--etcd-servers={store}", "--cert-dir=certs", f"--secure-port={port}"),
                *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
                *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
                *("--token-auth-file=tokens.csv", "--service-account-issuer=tests"),
                *(
                    "--service-account-key-file=accounts.key",
                    "--service-account-signing-key-file=accounts.key",
                ),
                # It wants the default account, which a controller would make.
                "--disable-admission-plugins=ServiceAccount",
            )

            def ready():
                assert server.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-3000:]
                return self.kubectl("get", "--raw=/readyz").returncode == 0

            wait_until(ready, 240)
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def kubectl(self, *arguments, stdin=""):
        command = [*self._client, *arguments]
        return subprocess.run(command, cwd=self.folder, input=stdin, capture_output=True, text=True)

    def must(self, *arguments, stdin=""):
        done = self.kubectl(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def dry_run(self, documents, namespace="default"):
        flags = ("--dry-run=server", "--validate=strict", f"--namespace={namespace}")
        return self.kubectl("create", *flags, "-f", "-", stdin="\n".join(map(json.dumps, documents)))

    def _start(self, *command):
        with (self.folder / f"{command[0]}.log").open("wb") as log:
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self._running.callback(process.wait)
        self._running.callback(process.kill)
        return process
