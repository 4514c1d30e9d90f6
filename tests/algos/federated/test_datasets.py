import gzip
import os

import numpy as np
import pytest
from algos.federated.toys import idx_bytes, striped_images, write_cifar, write_idx, write_sample
from hypothesis import given
from hypothesis import strategies as st

from pace_algos.federated import datasets, dirichlet_partition, load_images


@pytest.mark.parametrize(("inner", "zipped"), [("", True), ("raw", False)])
def test_idx_files_as_downloaded_or_as_torchvision_keeps_them(tmp_path, inner, zipped):
    write_idx(tmp_path / inner, 30, 20, zipped)
    for split, count in zip(load_images("mnist", tmp_path), (30, 20), strict=True):
        np.testing.assert_equal(tuple(split), striped_images(count, seed=count))
        assert (split.pixels.dtype, split.labels.dtype) == (np.uint8, np.int64)


def test_a_cifar_record_is_a_label_and_three_planes_of_rows(tmp_path):
    folder = write_cifar(tmp_path / "cifar-10-batches-bin")
    record = bytearray(3073)
    record[0], record[1 + 1024 + 32 * 2 + 5] = 7, 200
    (folder / "test_batch.bin").write_bytes(record)
    train, test = load_images("cifar-10", tmp_path)
    assert train.pixels.shape == (100, 3, 32, 32)
    np.testing.assert_equal(train.pixels[80:], striped_images(20, (3, 32, 32), 4)[0])
    assert (test.labels.tolist(), np.argwhere(test.pixels).tolist()) == ([7], [[0, 1, 2, 5]])


def test_the_mnist_sample_keeps_a_balanced_fifth_for_testing(tmp_path):
    train, test = load_images("mnist-sample", write_sample(tmp_path))
    assert (np.bincount(train.labels).tolist(), test.labels.tolist()) == ([4] * 10, list(range(10)))
    np.testing.assert_equal(test.pixels, striped_images(50)[0][40:])


def test_the_sample_with_a_byte_order_mark_or_the_label_first(tmp_path):
    path, expected = tmp_path / "mnist_5k.csv", load_images("mnist-sample", write_sample(tmp_path))
    lines = gzip.decompress((tmp_path / "mnist_5k.csv.gz").read_bytes()).decode().split()
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    np.testing.assert_equal(load_images("mnist-sample", tmp_path), expected)
    path.write_text("\n".join(f"{label}," + ",".join(["0"] * 784) for label in range(10)))
    with pytest.raises(ValueError, match="and then a label: all its labels are 0"):
        load_images("mnist-sample", tmp_path)


def test_rotated_images_are_quarter_turns_of_their_originals(tmp_path):
    plain, rotated = (load_images("mnist", write_idx(tmp_path), variant=variant)[1] for variant in (None, "rotated"))
    turns = [
        next(count for count in range(4) if np.array_equal(np.rot90(before[0], count), after[0]))
        for before, after in zip(plain.pixels, rotated.pixels, strict=True)
    ]
    assert set(turns) == {0, 1, 2, 3}
    np.testing.assert_equal(plain.labels, rotated.labels)


def test_shuffling_moves_pixels_the_same_way_in_training_and_test(tmp_path):
    def by_pixel(variant):
        splits = load_images("mnist", write_idx(tmp_path), variant=variant)
        return np.concatenate([split.pixels for split in splits]).reshape(250, -1).T.tolist()

    assert by_pixel("shuffled") != by_pixel(None)
    assert sorted(by_pixel("shuffled")) == sorted(by_pixel(None))


IMAGES, LABELS = "train-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"
WRITERS = {"fashion-mnist": write_idx, "cifar-10": write_cifar, "mnist-sample": write_sample}
ADVICE = {"fashion-mnist": "apt install", "cifar-10": "cifar-10-binary.tar.gz", "mnist-sample": "pip install mlxtend"}


@pytest.mark.parametrize(
    ("name", "file", "damage"),
    [
        ("fashion-mnist", IMAGES, None),
        ("fashion-mnist", IMAGES, lambda data: b""),
        ("fashion-mnist", IMAGES, lambda data: data[:500]),
        ("fashion-mnist", IMAGES, lambda data: data[:500] + bytes(9) + data[509:]),
        ("fashion-mnist", IMAGES, lambda data: b"<html>Not found</html>"),
        ("fashion-mnist", IMAGES, lambda data: gzip.compress(gzip.decompress(data)[:-784])),
        ("fashion-mnist", IMAGES, lambda data: gzip.compress(gzip.decompress(data)[:6])),
        ("fashion-mnist", IMAGES, lambda data: gzip.compress(idx_bytes(np.zeros((200, 14, 14), np.uint8)))),
        ("fashion-mnist", LABELS, lambda data: gzip.compress(idx_bytes(np.full(50, 10, np.uint8)))),
        ("fashion-mnist", LABELS, lambda data: gzip.compress(idx_bytes(np.zeros(49, np.uint8)))),
        ("cifar-10", "data_batch_3.bin", None),
        ("cifar-10", "data_batch_3.bin", lambda data: data[:-1]),
        ("cifar-10", "data_batch_3.bin", lambda data: b""),
        ("cifar-10", "test_batch.bin", lambda data: b"\x63" + data[1:]),
        ("mnist-sample", "mnist_5k.csv.gz", None),
        ("mnist-sample", "mnist_5k.csv.gz", lambda data: gzip.compress(b"")),
        ("mnist-sample", "mnist_5k.csv.gz", lambda data: gzip.compress(gzip.decompress(data)[:-99])),
    ],
)
def test_a_missing_or_damaged_file_is_named_with_how_to_get_the_data(tmp_path, name, file, damage):
    path = WRITERS[name](tmp_path) / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(ValueError if damage else FileNotFoundError, match=file.removesuffix(".gz")) as caught:
        load_images(name, tmp_path)
    assert ADVICE[name] in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "MAX_FILE_BYTES", 1000)
    with pytest.raises(ValueError, match="more than 1 GiB"):
        load_images("mnist", write_idx(tmp_path))


@pytest.mark.parametrize(("name", "column"), [("mnist", "image"), ("cifar-10", "img")])
def test_flwr_datasets_on_a_local_copy_in_the_hubs_format(tmp_path, monkeypatch, name, column):
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    pytest.importorskip("flwr_datasets")
    import datasets as hub
    from PIL import Image

    source = datasets.SOURCES[name]
    pixels, labels = striped_images(12, source.shape)
    images = [Image.fromarray(image.transpose(1, 2, 0).squeeze()) for image in pixels]
    for split in ("train", "test"):
        table = hub.Dataset.from_dict({column: images, "label": labels.tolist()})
        table.to_parquet(tmp_path / source.hub_id / f"{split}-00000-of-00001.parquet")
    monkeypatch.chdir(tmp_path)  # A folder with the hub's name goes before the hub.
    for split in load_images(name, download=True):
        np.testing.assert_equal(tuple(split), (pixels, labels))


@given(st.lists(st.integers(0, 4), max_size=60), st.integers(1, 20), st.sampled_from([1e-6, 0.1, 0.5, 1e6]))
def test_a_partition_gives_every_example_to_one_client(labels, clients, alpha):
    parts = dirichlet_partition(labels, clients, alpha)
    assert len(parts) == clients
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))


@pytest.mark.parametrize("alpha", [0.1, 0.5, 100])
def test_shares_vary_as_a_dirichlets_do(alpha):
    labels = np.repeat(np.arange(400), 500)
    shares = [np.bincount(labels[part], minlength=400) / 500 for part in dirichlet_partition(labels, 10, alpha)]
    assert np.var(shares) == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.1)
