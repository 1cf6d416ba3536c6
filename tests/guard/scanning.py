from proxy.guard.leaks.scanner import Scanner


def scanned(pieces, *arguments, **options):
    """A scanner that has read these pieces as a whole text."""
    scanner = Scanner(*arguments, **options)
    for piece in pieces:
        scanner.feed(piece)
    scanner.feed("", last=True)
    return scanner
