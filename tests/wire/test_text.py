import pytest

from proxy.wire.text import GrowingText

TEXT = "".join(f"{number}é山🙂" for number in range(700))
PLACES = [0, 1, 1023, 1024, 1025, 2048, 3000, len(TEXT), len(TEXT) + 2000]


@pytest.mark.parametrize("step", [1, 7, 1024, 2500, len(TEXT)])
def test_it_reads_like_the_string_of_its_pieces(step):
    text = GrowingText()
    for start in range(0, len(TEXT), step):
        text.add(TEXT[start : start + step])
    assert len(text) == len(TEXT)
    for start in PLACES:
        for end in [*PLACES, None]:
            assert text.slice(start, end) == TEXT[start:end]


def test_it_starts_empty():
    assert GrowingText().slice() == ""
