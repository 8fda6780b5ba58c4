"""Files as people save them. A reply has the bits of that to Pillow's pixels only if every pixel is the same."""

import base64
import io
import struct
import zlib

import numpy as np
import psutil
import pytest
from PIL import Image, ImageOps
from support.server import Server
from support.vision import data_url, file_of, picture, url_question

PHOTO = picture(56, 40)
TRANSLUCENT = Image.merge("RGBA", [*PHOTO.split(), picture(56, 40, 1).getchannel(0)])


def turned(kind, orientation, **settings):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return file_of(PHOTO, kind, exif=exif, **settings)


FILES = {
    "jpeg": file_of(PHOTO, "JPEG"),
    "jpeg, progressive": file_of(PHOTO, "JPEG", progressive=True, subsampling=0),
    "jpeg, grey": file_of(PHOTO.convert("L"), "JPEG"),
    "jpeg, cmyk": file_of(Image.frombytes("CMYK", PHOTO.size, TRANSLUCENT.tobytes()), "JPEG"),
    "jpeg, with a video after it": file_of(PHOTO, "JPEG") + b"ftypmp42" * 9,
    **{f"jpeg, orientation {turn}": turned("JPEG", turn) for turn in range(1, 10)},
    "png, translucent": file_of(TRANSLUCENT),
    "png, grey and translucent": file_of(TRANSLUCENT.convert("LA")),
    "png, one bit": file_of(PHOTO.convert("1")),
    "png, palette": file_of(PHOTO.quantize(13), transparency=2),
    "png, turned": turned("PNG", 6),
    "webp": file_of(PHOTO, "WEBP"),
    "webp, translucent": file_of(TRANSLUCENT, "WEBP", lossless=True),
    "webp, turned": turned("WEBP", 8),
    **{
        f"{kind}, animated": file_of(PHOTO, kind, save_all=True, append_images=[picture(56, 40, 2)])
        for kind in ("webp", "gif", "png")
    },
    "gif, interlaced": file_of(PHOTO.quantize(200), "GIF", transparency=7, interlace=True),
    "gif, plain": file_of(PHOTO.quantize(200), "GIF", interlace=False),
}


@pytest.fixture(scope="module")
def server(vision_model):
    with Server(vision_model("qwen3_vl")[0], "--threads", 1) as server:
        yield server


def post(server, url):
    body = {"messages": url_question(url), "max_tokens": 2, "temperature": 0, "logprobs": True}
    return server.post("/v1/chat/completions", body)


def scores(server, url):
    response = post(server, url)
    assert response.is_success, response.text
    return response.json()["choices"][0]["logprobs"]


def refusal(server, url):
    response = post(server, url)
    assert response.status_code == 400, response.text
    return response.json()["error"]["message"]


@pytest.mark.parametrize("name", FILES)
def test_it_sees_what_pillow_does(name, server):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(FILES[name]))).convert("RGBA")
    plain = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    assert scores(server, data_url(FILES[name])) == scores(server, data_url(Image.fromarray(np.asarray(plain))))


def test_one_pixel_shows(server):
    changed = PHOTO.copy()
    changed.putpixel((55, 39), tuple(value ^ 4 for value in PHOTO.getpixel((55, 39))))
    assert scores(server, data_url(changed)) != scores(server, data_url(PHOTO))


def test_sixteen_bits_are_scaled_rather_than_clipped(server):
    grey = PHOTO.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert scores(server, data_url(deep)) == scores(server, data_url(grey))


def test_base64_as_tools_write_it(server):
    file = FILES["jpeg"] + b"\0" * (1 + -len(FILES["jpeg"]) % 3)
    expected = scores(server, data_url(file))
    for digits in base64.encodebytes(file), base64.urlsafe_b64encode(file).rstrip(b"="):
        assert scores(server, "DATA:application/octet-stream;base64," + digits.decode()) == expected


@pytest.mark.parametrize("name", ["jpeg", "jpeg, progressive", "png, palette", "webp", "gif, plain"])
def test_a_file_that_is_cut_short_is_refused(name, server):
    for kept in 13, len(FILES[name]) * 4 // 5:
        assert "The image in messages[0].content[0] cannot be read" in refusal(server, data_url(FILES[name][:kept]))


def test_a_harmless_fault_of_a_jpeg_hides_no_later_one(server):
    padded = FILES["jpeg"].replace(b"\xff\xda", b"\0\0\xff\xda", 1)
    assert scores(server, data_url(padded)) == scores(server, data_url(FILES["jpeg"]))
    assert "cannot be read" in refusal(server, data_url(padded[: len(padded) * 4 // 5]))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (data_url(file_of(PHOTO, "BMP")), "no JPEG, PNG, WebP or GIF"),
        ("data:image/png;base64,", "no JPEG"),
        ("data:image/png;base64,*?*?", "not valid Base64"),
        ("data:image/png,abc", "must begin like"),
        ("photo.png", "must begin with data:"),
        (data_url(picture(900, 2)), "200 times"),
    ],
    ids=range(6),
)
def test_other_things_are_refused(url, cause, server):
    assert cause in refusal(server, url)


def claiming(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    png = file_of(PHOTO)
    yield png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    frame = FILES["jpeg"].index(b"\xff\xc0") + 5
    yield FILES["jpeg"][:frame] + struct.pack(">HH", side, side) + FILES["jpeg"][frame + 4 :]
    yield FILES["gif, plain"][:6] + struct.pack("<HH", side, side) + FILES["gif, plain"][10:]
    yield FILES["webp, animated"][:24] + 2 * (side - 1).to_bytes(3, "little") + FILES["webp, animated"][30:]


@pytest.mark.unsanitized
def test_a_billion_pixels_are_refused_before_they_are_decoded(server):
    process = psutil.Process(server.process.pid)
    scores(server, data_url(PHOTO))
    limits = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 2**28, limits[1]))
    for file in claiming(32000):
        assert "32000 x 32000 pixels, and the limits are 128 million" in refusal(server, data_url(file))
    process.rlimit(psutil.RLIMIT_DATA, limits)
