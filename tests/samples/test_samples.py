"""Data as users save it gives the clean array's samples, or a refusal that names the cause."""

import struct
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from npuc import Error
from npuc.dialects.manifest import ImageFormat, Manifest, Signature
from npuc.samples import load_samples

CLEAN = np.arange(5 * 3 * 4 * 6, dtype=np.float32).reshape(5, 3, 4, 6)
PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


def model(shape=(1, 3, 4, 6), dtype="float32", **fields):
    signatures = (Signature("x", shape, dtype),)
    return Manifest(signatures, signatures, (), **fields)


def read(data, manifest=model()):
    return np.concatenate([inputs["x"] for inputs in load_samples(data, manifest)])


FORMS = {
    "float64": lambda x: x.astype(np.float64),
    "big-endian": lambda x: x.astype(">f4"),
    "integers": lambda x: x.astype(np.int64),
    "fortran": np.asfortranarray,
    "stacked": lambda x: x[:, None],
}
SAVERS = {
    "x.npy": np.save,
    "X.NPY": np.save,
    "named.npz": lambda file, x: np.savez(file, x=x, labels=np.array(["cat"])),
    "unnamed.npz": np.savez,
    "压缩 x.npz": lambda file, x: np.savez_compressed(file, x=x),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", SAVERS)
def test_arrays_give_the_clean_result(tmp_path, form, name):
    with open(tmp_path / name, "wb") as file:
        SAVERS[name](file, FORMS[form](CLEAN))
    np.testing.assert_array_equal(read(tmp_path / name), CLEAN, strict=True)
    np.testing.assert_array_equal(load_samples(tmp_path / name, model())[3]["x"], CLEAN[3:4])


@pytest.mark.parametrize("data", [CLEAN, {"x": CLEAN}, list(CLEAN), [{"x": x} for x in CLEAN]])
def test_arrays_in_memory(data):
    np.testing.assert_array_equal(read(data), CLEAN, strict=True)


def test_a_folder_is_read_in_order_of_names_without_its_clutter(tmp_path):
    (tmp_path / "b").mkdir()
    np.save(tmp_path / "a.npy", CLEAN[0])  # without its batch axis
    np.savez(tmp_path / "b" / "1.npz", CLEAN[1:4])
    np.save(tmp_path / "c.npy", CLEAN[4:])
    for name in (".DS_Store", "._a.npy", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_bytes(b"clutter")
    with pytest.warns(UserWarning, match=r"skipped .*notes\.txt: not"):
        samples = load_samples(tmp_path, model())
    np.testing.assert_array_equal(read(samples), CLEAN)
    np.testing.assert_array_equal(samples[-1]["x"], CLEAN[4:])


def test_a_short_batch_is_padded_and_the_padding_dropped():
    samples = load_samples(CLEAN, model((2, 3, 4, 6), batch=2))
    assert (len(samples), samples.sample_count) == (3, 5)
    np.testing.assert_array_equal(read(samples), CLEAN[[0, 1, 2, 3, 4, 4]])
    np.testing.assert_array_equal(samples.join(list(samples))["x"], CLEAN)


def test_outputs_of_varying_length_are_joined_unless_padding_hides_in_them():
    manifest = replace(model((2, 3, 4, 6), batch=2), outputs=(Signature("y", (-1,), "int64"),))
    passes = [{"y": np.arange(3)}, {"y": np.arange(2)}]
    assert load_samples(CLEAN[:4], manifest).join(passes)["y"].tolist() == [0, 1, 2, 0, 1]
    with pytest.raises(Error, match="give a multiple of 2 samples"):
        load_samples(CLEAN[:3], manifest).join(passes)


@pytest.mark.parametrize("y", [np.float32(3), np.ones((1, 4)), np.ones(0)])
def test_an_output_that_is_declared_a_scalar_is_one_only_if_it_has_one_value(y):
    manifest = replace(model(), outputs=(Signature("y", (), "float32"),))
    assert load_samples(CLEAN[0], manifest).join([{"y": y}])["y"].shape == y.shape


def test_a_sample_may_have_several_rows():
    rows = CLEAN.reshape(15, 24)
    assert len(load_samples(rows, model((3, 24)))) == 5
    with pytest.raises(Error, match=r"has shape \[14, 24\]"):
        load_samples(rows[:14], model((3, 24)))


def test_several_inputs_go_by_name(tmp_path):
    both = Manifest((Signature("a", (1, 2), "float32"), Signature("ids", (1,), "int64")), (), ())
    np.savez(path := tmp_path / "d.npz", ids=np.int32([7, 8]), a=[[1, 2], [3, 4]])
    last = load_samples(path, both)[1]
    assert (last["a"].tolist(), last["ids"].tolist(), last["ids"].dtype) == ([[3, 4]], [8], "int64")
    np.savez(path, ids=[7], a=[[1, 2], [3, 4]])
    with pytest.raises(Error, match=r"\['a'\] has 2, .*\['ids'\] has 1"):
        load_samples(path, both)
    np.savez(path, [7], [[1, 2]])
    with pytest.raises(Error, match="no array for input 'a', only 'arr_0', 'arr_1'"):
        load_samples(path, both)


def test_a_large_file_is_streamed(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", np.zeros((400, 10_000), np.float32))
    tracemalloc.start()
    assert sum(1 for _ in load_samples(tmp_path / "x.npz", model((1, 10_000)))) == 400
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # of 16 MB


@pytest.mark.parametrize(
    ("array", "manifest", "reason"),
    [
        (np.where(CLEAN == 200, np.nan, CLEAN), model(), "sample 2: holds NaN"),
        (CLEAN.astype(np.float64) * 1e300, model(), "float32, which cannot hold"),
        (CLEAN, model(dtype="uint8"), "uint8, which cannot hold"),
        (CLEAN / 7, model(dtype="int64"), "int64, which cannot hold"),
        (CLEAN, model((1, 4, 6, 3)), "NCHW for an NHWC model"),
        (CLEAN.transpose(0, 2, 3, 1), model(), "NHWC for an NCHW model"),
        (CLEAN[..., :5], model(), r"has shape \[5, 3, 4, 5\].*\[1, 3, 4, 6\]"),
        (CLEAN[:, 0], model((1, 1, 4, 6)), r"lacks an axis .* x.reshape\(-1, 1, 4, 6\)"),
        (CLEAN[0, 0], model((1, 4, 6, 1)), r"lacks an axis .* x.reshape\(-1, 4, 6, 1\)"),
        (CLEAN[:, 0], model(), "lacks the axis of the model's 3 channels"),
        (CLEAN[:0], model(), "holds no samples"),
        (np.array([{}]), model(), "holds object values"),
        (CLEAN * 1j, model(), "holds complex64 values"),
    ],
)
def test_wrong_arrays_are_refused(tmp_path, array, manifest, reason):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(Error, match=rf"x\.npy.*{reason}"):
        read(tmp_path / "x.npy", manifest)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.png"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.6])
def test_truncated_files_are_refused(tmp_path, name, kept):
    np.save(tmp_path / "x.npy", CLEAN)
    np.savez_compressed(tmp_path / "x.npz", CLEAN)
    Image.fromarray(PIXELS).save(tmp_path / "x.png")
    content = (path := tmp_path / name).read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(Error, match=rf"{name}: (damaged|is cut short)"):
        read(path)


def test_a_tiny_file_that_declares_a_huge_array_is_refused(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3, 4, 6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(Error, match="is cut short"):
        load_samples(tmp_path / "x.npy", model())


def test_missing_data_is_refused(tmp_path):
    (tmp_path / ".DS_Store").touch()
    with pytest.raises(Error, match="the folder holds no samples"):
        read(tmp_path)
    with pytest.raises(Error, match=r"x\.npy: no such file"):
        read(tmp_path / "x.npy")
    with pytest.raises(Error, match="no input 'y', only 'x'"):
        read({"y": CLEAN})


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise for display
    return Image.fromarray(np.rot90(PIXELS)), {"exif": exif}


def with_palette():
    image = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6))
    image.putpalette(PIXELS.tobytes())
    return image, {"transparency": bytes(range(24))}


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (Image.fromarray(PIXELS), {}, PIXELS),
        (Image.fromarray(np.dstack([PIXELS, GREY])), {}, PIXELS),
        (*turned(), PIXELS),
        (*with_palette(), PIXELS),
        (Image.fromarray(GREY), {}, np.dstack([GREY] * 3)),
        (Image.fromarray(GREY * np.uint16(257)), {}, np.dstack([GREY] * 3)),
        (Image.new("RGB", (50, 9), (1, 2, 3)), {}, np.broadcast_to([1, 2, 3], (4, 6, 3))),
    ],
    ids=["rgb", "rgba", "exif", "palette", "grey", "16-bit", "resized"],
)
def test_images_give_their_pixels(tmp_path, image, options, expected):
    image.save(tmp_path / "photo.PNG", **options)
    np.testing.assert_array_equal(read(tmp_path)[0], expected.transpose(2, 0, 1))
    np.testing.assert_array_equal(read(tmp_path, model((1, 4, 6, 3), "uint8"))[0], expected)


def test_mean_and_std_are_in_rgb_order_also_for_a_bgr_model(tmp_path):
    Image.new("RGB", (6, 4), (110, 60, 30)).save(tmp_path / "a.png")
    image = ImageFormat((10, 20, 30), (100, 20, 1), bgr=True)
    assert read(tmp_path, model(image=image))[0, :, 0, 0].tolist() == [0, 2, 1]


def test_a_grey_model_gets_luma(tmp_path):
    Image.new("RGB", (6, 4), (200, 100, 50)).save(tmp_path / "a.png")
    luma = round(0.299 * 200 + 0.587 * 100 + 0.114 * 50)
    np.testing.assert_array_equal(read(tmp_path, model((1, 1, 4, 6))), np.full((1, 1, 4, 6), luma))


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (model((1, 640)), "no grey or RGB image"),
        (model(dtype="int8"), "--mean 128"),
        (model((1, 1, 4, 6), image=ImageFormat((1, 2, 3))), "is grey"),
    ],
)
def test_an_image_that_cannot_be_the_input_is_refused(tmp_path, manifest, reason):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with pytest.raises(Error, match=rf"a\.png: .*{reason}"):
        read(tmp_path, manifest)


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez)])
def test_a_file_that_was_saved_to_twice_is_refused(tmp_path, name, save):
    with open(tmp_path / name, "wb") as file:
        save(file, CLEAN[:2])
        save(file, CLEAN[2:])
    with pytest.raises(Error, match=f"{name}: was saved to more than once"):
        read(tmp_path / name)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_archive_with_one_name_twice_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        for part in (CLEAN[:2], CLEAN[2:]):
            with archive.open("x.npy", "w") as member:
                np.save(member, part)
    with pytest.raises(Error, match="saved to more than once"):
        read(tmp_path)


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    data, elsewhere = tmp_path / "data", tmp_path / "elsewhere"
    for folder, part in ((data, CLEAN[:2]), (elsewhere, CLEAN[2:])):
        folder.mkdir()
        np.save(folder / "a.npy", part)
    (data / "b").symlink_to(elsewhere)
    (data / "up").symlink_to(tmp_path)
    (elsewhere / "back").symlink_to(data)
    np.testing.assert_array_equal(read(data), CLEAN)


def grey_tiff(path, data, bits, photometry=1, sample_format=1):
    """An uncompressed TIFF of 4 x 6 pixels, laid out as the TIFF 6.0 specification says."""
    tags = {256: 6, 257: 4, 258: bits, 259: 1, 262: photometry, 273: 8, 278: 4, 279: len(data)}
    tags[339] = sample_format
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(data))
    path.write_bytes(start + data + struct.pack("<H", len(tags)) + entries + bytes(4))


def read_grey(path):
    return read(path, model((1, 1, 4, 6)))[0, 0]


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("white_is_zero", [False, True])
def test_a_grey_tiff_may_have_white_as_zero(tmp_path, bits, white_is_zero):
    levels = (255 - GREY if white_is_zero else GREY).astype(f"<u{bits // 8}") * (2**bits // 255)
    grey_tiff(tmp_path / "a.tif", levels.tobytes(), bits, photometry=int(not white_is_zero))
    np.testing.assert_array_equal(read_grey(tmp_path), GREY)


def test_white_is_the_largest_value_of_a_files_depth(tmp_path):
    levels = np.rint(GREY.ravel() / 255 * 4095).astype(int)
    grey_tiff(tmp_path / "a.tif", bytes.fromhex("".join(f"{v:03x}" for v in levels)), 12)
    (tmp_path / "a.pgm").write_bytes(b"P5 6 4 4095\n" + levels.astype(">u2").tobytes())
    for name in ("a.tif", "a.pgm"):
        np.testing.assert_array_equal(read_grey(tmp_path / name), GREY)


@pytest.mark.parametrize(
    ("dtype", "sample_format"), [("<f4", 3), ("<u4", 1), ("<i2", 2), ("i1", 2)]
)
def test_pixels_with_no_known_white_are_refused(tmp_path, dtype, sample_format):
    pixels = GREY.astype(dtype)
    grey_tiff(tmp_path / "a.tif", pixels.tobytes(), 8 * pixels.itemsize, 1, sample_format)
    with pytest.raises(Error, match=r"a\.tif: has float, signed or 32-bit pixels"):
        read_grey(tmp_path)


# What is stored under each EXIF orientation, for an upright picture.
STORED = {
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiff_is_turned_upright(tmp_path, orientation, compression):
    for pixels in (GREY, GREY * np.uint16(257), np.dstack([GREY] * 3)):
        image = Image.fromarray(np.ascontiguousarray(STORED[orientation](pixels)))
        image.save(tmp_path / "a.tif", tiffinfo={0x0112: orientation}, compression=compression)
        np.testing.assert_array_equal(read_grey(tmp_path), GREY)


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_a_file_of_several_pictures_is_refused(tmp_path, name):
    first, second = Image.fromarray(PIXELS), Image.fromarray(255 - PIXELS)
    first.save(tmp_path / name, save_all=True, append_images=[second])
    with pytest.raises(Error, match=f"{name}: has 2 pages or frames"):
        read(tmp_path)


def test_a_preview_is_no_second_picture(tmp_path):
    picture, preview = Image.new("L", (6, 4), 80), Image.new("L", (3, 2), 200)
    picture.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[preview])
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "b.tif", new=True) as pages:
        for page, subfile_type in ((preview, 1), (picture, 0)):
            page.save(pages, "TIFF", tiffinfo={254: subfile_type})
            pages.newFrame()
    np.testing.assert_array_equal(read(tmp_path), np.full((2, 3, 4, 6), 80))


@pytest.mark.parametrize("name", ["a.jfif", "a.JPE"])
def test_a_jpeg_goes_by_several_names(tmp_path, name):
    Image.new("L", (6, 4), 80).save(tmp_path / name, "JPEG")
    np.testing.assert_array_equal(read_grey(tmp_path), np.full((4, 6), 80))
