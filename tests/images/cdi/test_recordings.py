"""Every recording of the real CDI, through the code that reads its status and messages."""

import json

import pytest

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.cdi import DataVolume
from nodesmith.api.kinds import GOLDEN_IMAGE, Key
from nodesmith.formats.duration import parse_time
from nodesmith.images.access import Access
from nodesmith.images.cdi.diagnosis import diagnose
from nodesmith.images.cdi.goldens import seconds_to_new_import
from nodesmith.images.cdi.messages import classify
from nodesmith.images.cdi.objects import MADE_FOR
from nodesmith.images.cdi.status import transfer_of
from nodesmith.images.entries import goldens_of
from nodesmith.images.tracking import follow
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Overlay
from tests.images import recordings
from tests.images.manifests import catalog, image
from tests.lab.cdi import data_volume
from tests.lab.cdi_volumes import CONNECT, NO_HOST, PROCESS

FAILED_CASES = {
    "UnknownAuthority": ["no-ca", "wrong-ca", "ca-file-holds-no-certificate"],
    "NameMismatch": ["name-mismatch"],
    "NotFound": ["404"],
    "ServerError": ["503"],
    "ChecksumMismatch": ["checksum-of-decompressed", "checksum-mismatch"],
    "InvalidConfig": ["checksum-malformed"],
    "CorruptImage": ["flipped-byte-xz-with-checksum"],
    "VolumeTooSmall": ["too-small"],
    # CDI words a cut connection and a cut file alike.
    "ConnectionFailed": [
        *("refused", "connection-cut-xz", "connection-cut-raw", "short-file-xz"),
        *("short-file-gz", "short-file-xz-with-checksum"),
    ],
}
STALLED_STEPS = {
    **dict.fromkeys(["mismatch", "mismatch-later"], "ChecksumMismatch"),
    **dict.fromkeys(["exited-1", "back-off", "running-again"], "UnknownAuthority"),
    **dict.fromkeys(["back-off-exit-never-shown", "fifty-restarts"], "UnknownAuthority"),
    "connection-cut": "ConnectionFailed",
}


def replay(volumes, seconds_apart=1):
    """The verdict after each update."""
    memory = None
    for number, volume in enumerate(volumes):
        transfer = transfer_of(DataVolume.parse(volume), "the bundle")
        if transfer is None:
            yield "Ready"
            continue
        followed = follow(
            Key(GOLDEN_IMAGE, "default", "os"), memory, transfer, "10m", number * seconds_apart
        )
        memory, fault = followed.status, followed.fault
        yield "waits" if fault is None or fault.waiting else fault.reason


def update(*, phase="ImportInProgress", restarts=0, progress="N/A", error=None, **conditions):
    running = {"status": "False", "reason": "Error", "message": error}
    conditions = {"Running": running if error else {"status": "True"}, **conditions}
    listed = [{"type": name, **fields} for name, fields in conditions.items()]
    status = {"phase": phase, "restartCount": restarts, "progress": progress, "conditions": listed}
    return {**data_volume("golden", "default", {"http": {"url": "u"}}, uid="1"), "status": status}


def test_every_recorded_importer_error_gets_its_reason():
    seen = {}
    for case in recordings.read("importer-cases"):
        text = case["terminationMessage"]
        text = text if case["exitCode"] else json.loads(text)["message"]
        if text != "Import Complete":
            fault = classify(text, "the bundle")
            assert fault.waiting == (fault.reason in ("ServerError", "ConnectionFailed"))
            seen.setdefault(fault.reason, set()).add(case["case"])
    assert seen == {reason: set(cases) for reason, cases in FAILED_CASES.items()}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (NO_HOST, "HostNotFound"),
        ("DataVolume too small to contain image", "VolumeTooSmall"),
        (f"{CONNECT}expected status code 200, got 401. Status: 401", "Unauthorized"),
        (f"{CONNECT}x509: certificate has expired or is not yet valid", "CertificateExpired"),
        (f"{CONNECT}x509: certificate is valid for a.test, not b.test", "NameMismatch"),
        (f'{CONNECT}Get "https://h/x509:/a?k=s3cret": connection refused', "ConnectionFailed"),
        ("something {new}", "ImportFailed"),
    ],
)
def test_errors_known_from_the_source_get_theirs_and_keep_no_secret(text, reason):
    fault = classify(text, "the bundle")
    assert fault.reason == reason and "s3cret" not in fault.message


@pytest.mark.parametrize("scenario", recordings.SCENARIOS)
def test_a_replay_is_ready_only_when_done_and_never_flaps(scenario):
    steps = recordings.steps(scenario)
    verdicts = replay(objects[0] for objects in steps.values())
    expected = {"done": "Ready", **STALLED_STEPS}
    assert dict(zip(steps, verdicts, strict=True)) == {s: expected.get(s, "waits") for s in steps}


def test_every_phase_but_two_waits_and_so_does_no_status():
    true = {"status": "True"}
    for phase in recordings.PHASES:
        [verdict] = replay([update(phase=phase, Ready=true, Bound=true)])
        assert verdict == {"Succeeded": "Ready", "Failed": "ImportFailed"}.get(phase, "waits")
    assert list(replay([data_volume("new", "default", {"blank": {}})])) == ["waits"]


def test_a_download_that_is_always_cut_stalls_at_the_third_and_clears_only_past_that_point():
    cut = f"{PROCESS}failed to pull image: unexpected EOF"
    updates = []
    for restarts in range(3):
        updates += [update(restarts=restarts, progress=f"{done}.00%") for done in (10, 40)]
        updates.append(update(restarts=restarts, progress="40.00%", error=cut))
    updates += [update(restarts=3, progress=f"{done}.00%") for done in (10, 40, 60)]
    updates.append(update(restarts=3, progress="60.00%", error=cut))
    assert list(replay(updates)) == ["waits"] * 8 + ["ConnectionFailed"] * 3 + ["waits"] * 2


def test_a_refused_link_with_a_query_may_have_expired():
    refused = "expected status code 200, got 403. Status: 403 Forbidden"
    assert "expired" in classify(refused, "", "https://store.test/a?Signature=x").fix
    assert "expired" not in classify(refused, "", "https://store.test/a").fix


def test_only_an_import_that_gets_no_further_times_out():
    updates = [update(progress=f"{done}.00%") for done in (1, 2, 3, 3, 3, 4)]
    assert list(replay(updates, seconds_apart=400)) == ["waits"] * 4 + ["NoProgress", "waits"]


def test_a_back_off_counts_as_a_failure_even_where_cdi_missed_the_exit():
    volume = DataVolume.parse(recordings.steps("crashloop-plain")["back-off-exit-never-shown"][0])
    assert transfer_of(volume, "the bundle").failures == volume.status.restart_count + 1


def test_a_copy_between_two_pods_fails_when_either_does():
    both = {"status": "False", "reason": "Completed and Error", "message": " and no space left"}
    assert list(replay([update(phase="CloneInProgress", Running=both)])) == ["VolumeTooSmall"]


@pytest.mark.parametrize(
    ("source", "annotations", "named"),
    [
        ("images", {}, True),
        ("images", {"cdi.kubevirt.io/storage.extended.clone.token": "long"}, False),
        ("default", {}, False),
    ],
)
def test_a_clone_whose_token_may_have_run_out_says_so(source, annotations, named):
    volume = update(phase="Pending", Bound={"status": "False", "reason": "NotFound"})
    volume["spec"]["source"] = {"pvc": {"namespace": source, "name": "base"}}
    volume["metadata"]["annotations"] = annotations
    obstacle = transfer_of(DataVolume.parse(volume), "the bundle").obstacle
    assert ("five minutes" in (obstacle.message if obstacle else "")) == named


def test_a_claim_that_cdi_cannot_make_stalls_at_once():
    bound = {"status": "False", "reason": "ErrExceededQuota", "message": "exceeded quota"}
    assert list(replay([update(phase="Pending", Bound=bound)])) == ["StorageFailed"]


@pytest.mark.parametrize(("name", "words"), [("typo", "no StorageClass typo"), (None, "default")])
def test_a_missing_storage_class_is_named_although_cdi_does_not(name, words):
    said = "PVC spec is missing accessMode and no storageClass to choose profile"
    volume = update(
        phase="", Bound={"status": "Unknown", "reason": "ErrClaimNotValid", "message": said}
    )
    volume["spec"]["storage"]["storageClassName"] = name
    assert words in transfer_of(DataVolume.parse(volume), "the bundle").obstacle.message


@pytest.mark.parametrize("scenario", recordings.SCENARIOS)
async def test_one_look_at_any_recorded_step_finds_the_cause(scenario):
    for step, objects in recordings.steps(scenario).items():
        volume = DataVolume.parse(objects[0])
        ca = {
            "name": (volume.spec.source.download.cert_config_map or ""),
            "namespace": volume.namespace,
        }
        if not scenario.startswith("nocm"):
            objects.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": ca})
        found = await diagnose(Overlay(objects), volume)
        cause = "InputMissing" if scenario.startswith("nocm") else STALLED_STEPS.get(step)
        assert (found is None) == (step == "done")
        assert (found.reason if found and not found.waiting else None) == cause, step


class WithoutPods(Overlay):
    async def entry(self, key, **options):
        if key.kind.name == "Pod":
            raise Forbidden("pods are forbidden")
        return await super().entry(key, **options)


async def test_an_erased_error_is_found_in_events_where_pods_cannot_be_read():
    objects = recordings.steps("crashloop-plain")["running-again"]
    volume, claim = DataVolume.parse(objects[0]), objects[1]["metadata"]
    recorded = recordings.read("datavolume-crashloop-plain")["events"]
    event = next(one for one in recorded if one["reason"] == "ErrImportFailed")
    event |= {"apiVersion": "v1", "kind": "Event", "metadata": claim}
    for uid, reason in [(claim["uid"], "UnknownAuthority"), ("an earlier claim", "Importing")]:
        reader = WithoutPods([*objects, {**event, "involvedObject": {"uid": uid}}])
        assert (await diagnose(reader, volume)).reason == reason


@pytest.mark.parametrize(("age", "retried"), [(3500, False), (3700, True)])
def test_a_wrong_checksum_is_tried_again_after_an_hour(age, retried):
    volume = DataVolume.parse(recordings.steps("checksum-csi")["mismatch"][0])
    failed = volume.model_copy(deep=True)
    [golden] = goldens_of(ImageCatalog.parse(catalog(image("a", volume.spec.source.download.url))))
    failed.metadata.annotations[MADE_FOR] = str(golden.key)
    now = parse_time(volume.metadata.creation_timestamp) + age
    assert (seconds_to_new_import(failed, golden, Access(), now) <= 0) == retried
    assert seconds_to_new_import(volume, golden, Access(), now) is None
