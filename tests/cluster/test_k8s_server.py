"""The manifests against a real API server that holds KubeRay's CRDs."""

import gzip
from pathlib import Path

import pytest
import yaml

from evalray.cluster.kuberay import COMPONENTS, render_rayjob
from tests.support.kube import Kube, kustomize
from tests.support.runs import ROOT, command, wait_until

pytestmark = pytest.mark.slow

OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())


@pytest.fixture(scope="module")
def kube(tmp_path_factory, test_data):
    with Kube(tmp_path_factory.mktemp("kube")) as server:
        for kind in ("rayjobs", "rayclusters"):
            definition = gzip.decompress((test_data / f"kuberay/ray.io_{kind}.yaml.gz").read_bytes())
            server.must("create", "-f", "-", stdin=definition.decode())
        wait_until(lambda: server.kubectl("get", "rayjobs,rayclusters").returncode == 0)
        server.must("create", "namespace", "restricted")
        server.must("label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted")
        yield server


@pytest.fixture
def job():
    Path("job.yaml").write_text((ROOT / "k8s/base/job.yaml").read_text())
    return "job.yaml"


def pods(documents):
    """A CRD checks only the shape of its templates. As Pods they meet every rule, and admission too."""
    (spec,) = (each["spec"] for each in documents if each["kind"] in ("RayJob", "RayCluster"))
    cluster = spec.get("rayClusterSpec", spec)
    templates = [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    templates += [spec["submitterPodTemplate"]] if "submitterPodTemplate" in spec else []
    return [
        {"apiVersion": "v1", "kind": "Pod", **each, "metadata": each["metadata"] | {"name": f"pod-{number}"}}
        for number, each in enumerate(templates)
    ]


def assert_accepted(kube, documents, namespace):
    done = kube.dry_run(documents, namespace)
    assert (done.returncode, done.stdout.count("created (server dry run)")) == (0, len(documents)), (
        done.stderr
    )


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_and_its_pods_are_accepted(kube, overlay):
    documents = kustomize(ROOT / "k8s/overlays" / overlay)
    assert_accepted(kube, documents + pods(documents), "default" if overlay == "sandbox" else "restricted")


def test_the_sandbox_needs_a_namespace_that_is_not_restricted(kube):
    done = kube.dry_run(pods(kustomize(ROOT / "k8s/overlays/sandbox")), "restricted")
    assert done.stderr.count("violates PodSecurity") == 1


@pytest.mark.parametrize("components", [(), COMPONENTS])
def test_what_the_command_prints_is_accepted(kube, job, components):
    flags = [f"--with={each}" for each in components]
    printed = command("k8s", job, "--out", "s3://evals/a", "--env", "RETRIES=007", *flags)
    assert printed.returncode == 0, printed.stderr
    kube.must("apply", "--dry-run=server", "-f", "-", stdin=printed.stdout)
    assert_accepted(kube, pods(list(yaml.safe_load_all(printed.stdout))), "default")


@pytest.mark.parametrize(("right", "wrong"), [("backoffLimit", "backofLimit"), ("envFrom", "envForm")])
def test_a_misspelt_field_is_refused(kube, job, right, wrong):
    text = yaml.safe_dump_all(render_rayjob(job, out="s3://evals/a", image="evalray"))
    done = kube.kubectl("apply", "--dry-run=server", "-f", "-", stdin=text.replace(right, wrong))
    assert done.returncode == 1
    assert "unknown field" in done.stderr
    assert wrong in done.stderr


@pytest.mark.parametrize("component", COMPONENTS)
def test_the_command_and_kustomize_make_the_same_cluster(job, component):
    built = kustomize(ROOT / "k8s/overlays" / component)[-1]["spec"]["rayClusterSpec"]
    image = built["headGroupSpec"]["template"]["spec"]["containers"][0]["image"]
    rendered = render_rayjob(job, out="s3://evals/a", image=image, name="evalray", components=[component])
    assert rendered[-1]["spec"]["rayClusterSpec"] == built
