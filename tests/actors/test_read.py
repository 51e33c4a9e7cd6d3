"""`read`: text in parts, further folders, images and PDFs."""

import io
import os
import random
import re
import sys
from types import SimpleNamespace

import pytest
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from actors import FILE_TOOLS, ToolError, decode_text, read_inside
from actors.tools import media, paging
from tests.support.file_tools import Bench, edit_of


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def read(bench):
    """As a program calls it, with a context of its own making."""
    context = SimpleNamespace(workspace=bench.workspace, host=SimpleNamespace(state_dir=bench.state))
    return lambda *arguments, **named: FILE_TOOLS[0](context, *arguments, **named)


def reading(path, **more):
    return "read", {"path": str(path), **more}


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_is_read_as_windows_saves_it(bench, read, codec):
    file = bench.put("a", "one\r\ntwo é 😀\r\nthree".encode(codec))
    assert read("a") == decode_text(file.read_bytes()) == "one\ntwo é 😀\nthree"
    assert read("a", 2, 1) == "two é 😀\n[More follows. Read on with offset=3]"


def test_following_the_notices_gives_every_character_once(monkeypatch):
    monkeypatch.setattr(paging, "CHUNK_CHARS", 7)
    for seed in range(300):
        chance = random.Random(seed)
        lines = ["".join(chance.choices("abc", k=chance.choice([0, 1, 9, 10, 11, 35]))) for _ in range(8)]
        text, got, place = "\n".join(lines), "", (1, 0)
        while place:
            page = paging.Page(place[0], chance.randint(1, 4), place[1], 10)
            part = paging.text_page(io.StringIO(text), page)
            notice = re.search(r"(?:\[More|\n\[The line).*offset=(\d+)(?: and cursor=(\d+))?]$", part)
            got += part[: notice.start()] if notice else part
            place = notice and (int(notice[1]), int(notice[2] or 0))
        assert got == text, seed


async def test_a_part_fits_the_models_window_so_that_it_keeps_its_middle(bench):
    bench.window = 16_000
    bench.put("a", "".join(f"{number:099}\n" for number in range(1, 1000)))
    (text,) = await bench.run(reading("a"))
    *lines, notice = text.split("\n")
    assert list(map(int, lines)) == list(range(1, len(lines) + 1)) and f"offset={len(lines) + 1}]" in notice


def test_what_cannot_be_shown_is_explained(bench, read):
    bench.put("a", "x" * 250_000 + "\ntwo\n")
    assert read("a", 2) == "two\n" and "last line is line 2" in read("a", 3) + read("a", 10**30)
    assert "may not be in UTF-8" in read(bench.put("old", b"caf\xe9").name)
    assert read("none", optional=True) == "There is no file none."
    for text in ("", "BMW cars", "It starts with %PDF-1.4", "a long line of a log\0and another one\n"):
        assert read(bench.put("text", text).name) == text
    with pytest.raises(ToolError, match="Leave out cursor"):
        read("a", 2, cursor=4)
    for data in (bytes(range(256)), bytes(100), b"PK\3\4\0\0" + random.Random(1).randbytes(999)):
        with pytest.raises(ToolError, match="binary file"):
            read(bench.put("data", data).name)


def test_the_start_of_a_huge_file_is_read_without_the_rest(bench, read):
    os.truncate(bench.put("a", "line\n" * 5000), 1 << 36)
    assert read("a", 4000, 1) == "line\n[More follows. Read on with offset=4001]"
    assert read_inside(bench.workspace, bench.state, "a", 4) == b"line"


def test_only_a_regular_file_inside_is_read_without_a_call(bench, tmp_path):
    os.mkfifo(bench.workspace / "pipe")
    (bench.workspace / "link").symlink_to(bench.put("../secret", "hidden"))
    for path, error in (("pipe", FileNotFoundError), ("link", ToolError), (".", IsADirectoryError)):
        with pytest.raises(error):
            read_inside(bench.workspace, bench.state, path, 100)


async def test_further_folders_can_be_read_but_not_changed_or_left(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    skill, secret = bench.put("../skills/tea/SKILL.md", "Brew."), bench.put("../private/key", "hidden")
    (skill.parent / "key").symlink_to(secret)
    (bench.workspace / "planted").symlink_to(secret.parent)
    bench.spec = {"readable_folders": lambda: [bench.workspace / "planted", tmp_path / "skills"]}
    results = await bench.run(
        *map(reading, (skill, "~/skills/tea/SKILL.md", "~/skills")),
        *map(reading, (skill.parent / "key", secret, "planted/key", "~/skills/../private/key")),
        ("write", {"path": str(skill), "content": "x"}),
        edit_of("~/skills/tea/SKILL.md", ("Brew", "x")),
    )
    assert results[:3] == ["Brew.", "Brew.", "tea/"] and skill.read_text() == "Brew."
    assert all("outside the workspace" in text for text in results[3:])


async def test_hidden_files_are_read_only_in_the_workspace(bench):
    skill = bench.put("../.agents/tea/SKILL.md", "Brew.")
    hidden = [bench.put(skill.parent / name, "key") for name in (".env", ".git/config")]
    (skill.parent / "link").symlink_to(".env")
    bench.put(".own", "ours")
    bench.spec = {"readable_folders": [skill.parent.resolve()]}
    results = await bench.run(*map(reading, (skill, ".own", *hidden, skill.parent / "link")))
    assert results[:2] == ["Brew.", "ours"] and all("is hidden" in text for text in results[2:])


async def test_a_workspace_above_the_state_folder_reaches_only_its_readable_part(bench, tmp_path):
    skill, config = bench.put("../state/skills/a.md", "Brew."), bench.put("../state/config", "hidden")
    bench.spec = {"workspace": tmp_path, "readable_folders": [bench.state / "skills"]}
    shown, refused = await bench.run(reading(skill), reading(config))
    assert shown == "Brew." and "outside the workspace" in refused


def picture(mode, size, kind, colour=0, **options):
    Image.new(mode, size, colour).save(output := io.BytesIO(), kind, **options)
    return output.getvalue()


async def test_the_model_sees_an_image_upright_and_within_the_providers_limits(bench):
    (sideways := Image.Exif())[0x0112] = 6
    files = {
        "small.txt": picture("RGB", (30, 20), "png"),
        "photo.jpg": picture("RGB", (2400, 600), "jpeg", exif=sideways),
        "deep.tif": picture("I;16", (8, 8), "tiff", 0x8000),
        "cut.png": picture("RGB", (300, 200), "png")[:60],
        "vast.png": picture("1", (9000, 8000), "png"),
    }
    results = await bench.run(*(reading(bench.put(name, data)) for name, data in files.items()))
    small, photo, deep = (Image.open(io.BytesIO(image.data)) for image in bench.images)
    assert [image.media_type for image in bench.images] == ["image/png", "image/jpeg", "image/png"]
    assert bench.images[0].data == files["small.txt"] and small.size == (30, 20)
    assert photo.size == (500, 2000) and "shown at 500x2000" in results[1]
    assert deep.getpixel((0, 0)) == (128, 128, 128)
    assert "damaged" in results[3] and "9000x8000" in results[4]


def test_an_image_of_too_many_bytes_is_made_smaller(bench, read, monkeypatch):
    monkeypatch.setattr(media, "IMAGE_MAX_BYTES", 20_000)
    Image.frombytes("RGB", (300, 300), random.Random(1).randbytes(270_000)).save(bench.workspace / "a.png")
    assert 5000 < len(read("a.png").images[0].data) <= 20_000


def pdf(*pages, password=None):
    def entries(**values):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    writer = PdfWriter()
    font = entries(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, content = writer.add_blank_page(600, 800), StreamObject()
        content.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = entries(Font=entries(F1=font))
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(output := io.BytesIO())
    return output.getvalue()


async def test_a_pdf_is_read_by_pages_or_the_reason_is_given(bench):
    bench.put("a.pdf", pdf("One", "Two", "", "Four", password=""))
    bench.put("locked.pdf", pdf("One", password="secret"))
    bench.put("cut.pdf", pdf("One")[:100])
    pages, locked, cut = await bench.run(
        reading("a.pdf", offset=2, limit=2), reading("locked.pdf"), reading("cut.pdf")
    )
    assert pages.startswith("[Page 2 of 4]\nTwo\n[Page 3 of 4]\n[No text.") and pages.endswith("offset=4]")
    assert "password" in locked and "damaged" in cut


@pytest.mark.parametrize(("limit", "value"), [("WORK_MAX_S", 0.01), ("WORKER_MAX_BYTES", 100 << 20)])
def test_a_parser_that_needs_too_much_is_ended(bench, read, monkeypatch, limit, value):
    monkeypatch.setattr(media, limit, value)
    with pytest.raises(ToolError, match="too much time or memory"):
        read(bench.put("a.png", picture("1", (7000, 7000), "png")).name)


def test_without_the_extra_a_small_image_is_shown_and_the_rest_names_the_cure(bench, read, monkeypatch):
    files = {"a.png": picture("L", (2, 2), "png"), "a.bmp": picture("L", (2, 2), "bmp"), "a.pdf": pdf("One")}
    for name, data in files.items():
        bench.put(name, data)
    for module in ("PIL", "pypdf"):
        monkeypatch.setitem(sys.modules, module, None)
    assert read("a.png").images[0].data == files["a.png"]
    for name in ("a.bmp", "a.pdf"):
        with pytest.raises(ToolError, match=r"\[media]"):
            read(name)
