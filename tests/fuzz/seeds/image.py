import io

from PIL import Image

SOURCES = ["media/image_file.cpp"]
WORDS = ["IHDR", "PLTE", "tRNS", "eXIf", "IDAT", "VP8X", "VP8L", "ANIM", "ANMF", "ALPH", "EXIF"]


def seeds():
    image = Image.linear_gradient("L").resize((9, 6))
    exif = Image.Exif()
    exif[0x0112] = 6
    for kind, mode, settings in [
        ("JPEG", "RGB", {"exif": exif, "progressive": True}),
        ("JPEG", "CMYK", {}),
        ("PNG", "P", {"exif": exif, "transparency": 1}),
        ("PNG", "I;16", {}),
        ("WEBP", "RGBA", {"exif": exif}),
        ("WEBP", "RGB", {"save_all": True, "append_images": [image.rotate(9)], "lossless": True}),
        ("GIF", "P", {"transparency": 1}),
    ]:
        file = io.BytesIO()
        image.convert(mode).save(file, kind, **settings)
        yield file.getvalue()
