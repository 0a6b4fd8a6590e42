import gzip
import json

import pytest

from trimtab.errors import InputError
from trimtab.objects.documents import HAND_EDITED_BYTES
from trimtab.objects.files import MAX_FILE_BYTES, read_objects
from trimtab.objects.sources import MIB, read_source


def item(kind, name, api_version="v1", **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def pod(name, cpu="1"):
    return item("Pod", name, spec={"containers": [{"name": "c", "resources": {"requests": {"cpu": cpu}}}]})


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "f").write_text(text)
        return read_objects([tmp_path / "f"])

    return read


@pytest.fixture(params=[0, HAND_EDITED_BYTES], ids=["small", "dump"])
def read_list(request, read):
    """Large JSON takes another route through the reader. Item N is on line N + 2."""

    def read_list(items, kind="List"):
        lines = ",\n".join(map(json.dumps, items))
        return read(f'{{"apiVersion": "v1", "items": [\n{lines}], "kind": "{kind}"}}' + " " * request.param)

    return read_list


def keys(files):
    return [obj.key for obj in files.objects]


def test_unknown_kinds_and_namesakes_from_other_groups_are_counted(read_list):
    others = [item("Secret", "a"), item("Secret", "b"), item("Service", "c", "serving.knative.dev/v1")]
    files = read_list([item("Node", "n1"), *others, pod("web")])
    assert keys(files) == ["n1", "default/web"]
    assert files.skipped == {"Secret": 2, "Service.serving.knative.dev": 1}
    assert files.kinds == {"Node", "Pod"}


def test_items_of_a_typed_list_take_its_kind(read_list):
    assert keys(read_list([{"metadata": {"name": "n1"}}], "NodeList")) == ["n1"]


def test_an_empty_typed_list_shows_that_the_kind_was_looked_for(read_list):
    assert read_list([], "PodList").kinds == {"Pod"}


def test_only_namespaced_objects_get_a_namespace(read_list):
    node = item("Node", "n1") | {"metadata": {"name": "n1", "namespace": "stray"}}
    assert keys(read_list([item("Service", "web", spec={}), node])) == ["default/web", "n1"]


def test_null_fields_are_absent(read_list):
    written = pod("web")
    written["spec"]["tolerations"] = written["status"] = None
    assert read_list([written]).objects == read_list([pod("web")]).objects


def test_unquoted_numbers_are_quantities(read_list):
    assert read_list([pod("web", 0.5)]).objects[0].requests == read_list([pod("web", "500m")]).objects[0].requests


def test_a_whole_number_may_have_a_point(read_list):
    written = pod("web")
    written["spec"]["priority"] = 10.0
    assert read_list([written]).objects[0].priority == 10


def test_the_later_of_two_equal_names_counts(read_list):
    assert read_list([pod("web", "1"), pod("web", "2")]).objects == read_list([pod("web", "2")]).objects


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (pod("bad", "lots"), "f:3: Pod 'default/bad': 'lots' is not a quantity"),
        (pod("bad") | {"metadata": {}}, "f:3: this Pod has no metadata.name"),
        ({"metadata": {"name": "bad"}}, "f:3: .*no kind"),
        ({"kind": ["Pod"]}, "f:3: kind and apiVersion"),
        (pod("bad") | {"kind": "pod"}, "f:3: .*did you mean 'Pod'"),
        (pod("\x1b[32mbad"), "f:3: .*control or invisible"),
        (pod(""), "f:3: this Pod has no metadata.name"),
        ("text", "f:3: not a Kubernetes object"),
    ],
)
def test_a_bad_item_is_reported_with_its_line(read_list, bad, message):
    with pytest.raises(InputError, match=message):
        read_list([pod("good"), bad])


def test_a_bad_field_in_yaml_is_reported_with_its_own_line(read):
    with pytest.raises(InputError, match=r"f:7: Node 'n1': .*in quotes"):
        read("kind: Secret\n---\nkind: Node\nmetadata:\n  name: n1\n  uid: a\n  labels: {spot: y}\n")


def test_what_jq_prints_is_read(read):
    pods = [pod("a"), pod("b")]
    assert keys(read(json.dumps(pods))) == keys(read("\n".join(map(json.dumps, pods)))) == ["default/a", "default/b"]


@pytest.mark.parametrize(("text", "message"), [("", "is empty"), ("NAME  READY\nweb   1/1\n", "-o yaml")])
def test_a_failed_or_tabular_dump_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_deeply_nested_dump_is_refused(read):
    with pytest.raises(InputError, match="levels deep"):
        read('{"kind": "List", "items": ' + "[" * HAND_EDITED_BYTES)


def test_a_folder_is_read_in_order_without_hidden_and_foreign_files(tmp_path):
    for folder in ("sub", ".git"):
        (tmp_path / folder).mkdir()
    (tmp_path / "sub/b.JSON.gz").write_bytes(gzip.compress(json.dumps(pod("b")).encode()))
    (tmp_path / "a.yaml").write_text(json.dumps(pod("a")))
    (tmp_path / "values.yml").write_text("replicas: 2\nkind: CronJob")
    for ignored in (".git/c.yaml", "._a.yaml", "logs.txt"):
        (tmp_path / ignored).write_text("{{{")
    files = read_objects([tmp_path])
    assert (keys(files), files.skipped) == (["default/a", "default/b"], {"(no kind)": 1})


def test_a_folder_with_nothing_to_read_is_refused(tmp_path):
    with pytest.raises(InputError, match="folder holds no"):
        read_objects([tmp_path])


def test_a_label_with_no_value_is_blank_and_not_absent(read):
    (found,) = read("{kind: Pod, metadata: {name: p, labels: {web: }}, spec: {nodeSelector: {master: }}}").objects
    assert (found.labels, found.spec.node_selector) == ({"web": ""}, {"master": ""})


def test_a_blank_scheduler_name_means_the_default_scheduler(read):
    (found,) = read("{kind: Pod, metadata: {name: p}, spec: {schedulerName: ''}}").objects
    assert found.spec.scheduler_name == "default-scheduler"


@pytest.mark.parametrize("filler", [b" ", b"\0", b"{},"])
def test_a_gzip_bomb_is_refused_long_before_its_end(tmp_path, filler):
    damaged_far_in = gzip.compress(b"[") + gzip.compress(filler * MIB) * 100 + b"not gzip"
    (tmp_path / "f").write_bytes(damaged_far_in)
    with pytest.raises(InputError, match="expands more than 200 times"):
        read_objects([tmp_path / "f"])


def test_a_large_gzipped_dump_of_like_pods_is_no_bomb(tmp_path):
    pods = json.dumps([pod(f"web-{number}") for number in range(2000)], indent=4).encode()
    (tmp_path / "f").write_bytes(gzip.compress(pods) * 40)
    assert len(read_source(tmp_path / "f", MAX_FILE_BYTES)) == 40 * len(pods) > 32 * MIB
