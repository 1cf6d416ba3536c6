import pytest

from proxy.repair import mender, wording
from proxy.repair.cache import RepairCache
from tests.repair.healing import NOT_AN_IMAGE, PNG_BYTES, Healing, data_url, first, image, words
from tests.support.script import ask, call, result, say

GOOD, SVG, LINK = image(), image(b"<svg/>"), image("https://a.test/good.png")
NO_IMAGE, NO_FILE = words(wording.LOST_IMAGE), words(wording.LOST_FILE)
C = call()


def file(data=b"%PDF-1.4 ... %%EOF\n", mime="application/pdf"):
    return {"type": "input_file", "filename": "a", "file_data": data_url(data, mime)}


def parts_after(parts, message, **options):
    items = Healing(ask(parts), say(), ask()).after(message, **options)
    return items and items[0]["content"]


@pytest.mark.parametrize(
    ("parts", "message", "healed"),
    [
        (
            [GOOD, image("data:image/png;base64,?"), SVG],
            "Invalid 'input[0].content[1].image_url'.",
            [GOOD, NO_IMAGE, NO_IMAGE],
        ),
        ([LINK, GOOD, SVG], "Invalid 'input[0].content[1].image_url': string too long.", [LINK, NO_IMAGE, SVG]),
        ([GOOD, file()], "Invalid file data: 'input[0].content[1].file_data'.", [GOOD, NO_FILE]),
        ([words("a"), GOOD], "input[0]: this model does not support images", [words("a"), NO_IMAGE]),
        (
            [file(), file(b"text"), SVG],
            "The file you uploaded is badly formatted or corrupted.",
            [file(), NO_FILE, SVG],
        ),
        ([file(), file(b"PK", "application/zip")], "The file type you uploaded is not supported.", [file(), NO_FILE]),
        (
            [{"type": "input_file", "file_id": "file-a1"}, {"type": "input_file", "file_id": "file-a12"}],
            "Files [file-a1] were not found",
            [NO_FILE, {"type": "input_file", "file_id": "file-a12"}],
        ),
        (
            [LINK, image("https://a.test/good.png?old=1")],
            "Error while downloading https://a.test/good.png?old=1.",
            [LINK, NO_IMAGE],
        ),
        (
            [LINK, image("https://a.test/b?sig=1")],
            "Error while downloading https://a.test/b. Status: 403.",
            [LINK, NO_IMAGE],
        ),
        ([GOOD, image(PNG_BYTES[:30]), SVG], NOT_AN_IMAGE, [GOOD, image(PNG_BYTES[:30]), NO_IMAGE]),
    ],
)
def test_only_what_is_at_fault_is_replaced(parts, message, healed):
    assert parts_after(parts, message) == healed


@pytest.mark.parametrize(
    "broken",
    [
        b"<svg/>",
        b"",
        PNG_BYTES[:30],
        b"\xff\xd8\xff" + bytes(999_999),
        data_url(PNG_BYTES, "text/plain"),
        "data:image/png;base64,AAAAA",
        "file:///a.png",
        "https://a.test/b.svg?c",
    ],
    ids=range(8),
)
def test_a_broken_image_is_found_among_good_ones(broken):
    sound = [b"GIF89a;", b"RIFF1234WEBP", *(b"\xff\xd8\xff" + bytes(size) + b"\xff\xd9" for size in range(9000, 9003))]
    good = [GOOD, LINK, {"type": "input_image", "file_id": "file-1"}, file(b"text"), *map(image, sound)]
    assert parts_after([*good, image(broken)], NOT_AN_IMAGE) == [*good, NO_IMAGE]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([GOOD, LINK], NOT_AN_IMAGE),
        ([LINK, SVG], "Timeout while downloading https://a.test/good.png."),
        ([GOOD], "content_policy_violation at input[0].content[0]: this image is not allowed"),
        ([SVG], "Invalid schema for function 'view_image'."),
        ([words("a"), SVG], "Invalid 'input[0].content[0].text': the image is not described."),
    ],
)
def test_what_is_not_an_images_fault_costs_no_image(parts, message):
    assert parts_after(parts, message) is None


@pytest.mark.parametrize("message", [NOT_AN_IMAGE, "Invalid 'input[1].content[0].image_url'."])
def test_the_sender_of_the_newest_message_gets_the_error(message):
    assert Healing(ask([SVG]), ask([SVG])).after(message) is None


def test_widening_spares_the_newest_message():
    items = Healing(ask([SVG]), ask([SVG])).after("Invalid 'input[0].content[0].image_url'.")
    assert items == [ask([NO_IMAGE]), ask([SVG])]


def test_a_tools_image_is_replaced_even_at_the_end():
    assert Healing(C, result(C, [SVG, GOOD])).after(NOT_AN_IMAGE) == [C, result(C, [NO_IMAGE, GOOD])]
    assert Healing(result(C, [SVG])).after(NOT_AN_IMAGE)[0]["content"][1] == NO_IMAGE


@pytest.mark.parametrize("message", [NOT_AN_IMAGE, "Invalid 'input[1].output.image_url'."])
def test_a_broken_screenshot_becomes_a_blank_one(message):
    shot = {"type": "computer_call_output", "call_id": "c", "output": SVG | {"type": "computer_screenshot"}}
    healing = Healing({"type": "computer_call", "call_id": "c"}, shot)
    assert healing.after(message)[1]["output"]["image_url"].startswith("data:image/png;base64,iVBOR")
    assert healing.after(message) is None


def dead_link(item, at):
    links = [part.get("image_url", "") for part in item["content"] if isinstance(part, dict)]
    return next((f"Error while downloading {link}. Status: 403." for link in links if "dead" in link), None)


def shown(name, count):
    return [ask([image(f"https://a.test/{name}{n}")]) for n in range(count)]


@pytest.mark.parametrize("dead", [1, 9, 40])
def test_dead_links_cost_no_good_one(dead):
    good = shown("good", 20)
    healing = Healing(*shown("dead", dead), *good, ask())
    assert healing.uploads_until_accepted(first(dead_link)) == dead + 1
    assert healing.items[dead:-1] == good


def test_more_dead_links_than_rounds_are_finished_by_the_next_try(monkeypatch):
    monkeypatch.setattr(mender, "MAX_MEDIA_ROUNDS", 4)
    cache, history = RepairCache(), [*shown("dead", 6), ask()]
    assert Healing(*history, cache=cache).uploads_until_accepted(first(dead_link)) is None
    assert Healing(*history, cache=cache).uploads_until_accepted(first(dead_link)) == 3


def test_a_broken_image_does_not_widen_to_files():
    assert parts_after([SVG, file(b"text")], "Invalid 'input[0].content[0].image_url'.") == [NO_IMAGE, file(b"text")]


@pytest.mark.parametrize("status", [401, 429, 503])
def test_nothing_is_replaced_when_the_request_is_not_at_fault(status):
    assert parts_after([SVG], "Too many requests: the limit on images was exceeded.", status=status) is None


def test_a_failed_download_that_is_not_named_is_the_only_link_or_none():
    message = "Error while downloading file. Upstream status code: 403."
    assert parts_after([GOOD, LINK], message) == [GOOD, NO_IMAGE]
    assert parts_after([LINK, image("https://a.test/other")], message) is None
    assert parts_after([LINK], "Error while downloading https://b.test/c.") is None


def test_the_spelling_of_a_url_says_nothing():
    link = "https://a.test/input/1/privacy_policy/timeout.png"
    assert parts_after([image(link)], f"Error while downloading {link}.") == [NO_IMAGE]
