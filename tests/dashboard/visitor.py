"""Uses the dashboard through a framework's test client, as a browser without scripts would."""

from html.parser import HTMLParser
from urllib.parse import urlencode

from tests.support.waiting import wait_until


class Page(HTMLParser):
    """A response's `text`, the text of its table `rows`, and its `links` and `forms` by label.

    The `forms` are those that make a change.
    """

    def __init__(self, response):
        super().__init__()
        self.status, self.headers = response.status_code, response.headers
        self.html = response.text
        self.links, self.forms, self.rows, self.tags = {}, {}, [], set()
        self._words, self._open, self._form = [], {}, None
        self.feed(self.html)
        self.text = " ".join(self._words)

    def row(self, text):
        [row] = [row for row in self.rows if text in row]
        return row

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self._open[tag] = attributes, len(self._words)
        if tag == "form":
            self._form = attributes["action"], {}
        elif tag == "input" and attributes.get("type") != "checkbox":
            self._form[1][attributes["name"]] = attributes.get("value", "")

    def handle_endtag(self, tag):
        attributes, start = self._open.pop(tag, ({}, 0))
        label = attributes.get("aria-label") or " ".join(self._words[start:])
        if tag == "a" and "href" in attributes:
            self.links.setdefault(label, attributes["href"])
        elif tag == "textarea":
            self._form[1][attributes["name"]] = label
        elif tag == "button" and self._open.get("form", [{}])[0].get("method") == "post":
            self.forms[label] = self._form
        elif tag == "tr" and "tbody" in self._open:
            self.rows.append(label)

    def handle_data(self, data):
        self._words += data.split()


class Visitor:
    def __init__(self, client, root):
        self.client, self.root = client, root

    def open(self, path="", **query):
        return self.get(f"{self.root}{path}?{urlencode(query)}")

    def arrive(self, path="", **query):
        """Open a page, and follow its redirect if it has one."""
        return self._followed(self.open(path, **query))

    def get(self, url):
        return Page(self.client.get(url))

    def post(self, url, fields, **headers):
        return self._followed(Page(self.client.post(url, data=fields, headers=headers)))

    def follow(self, page, label):
        return self._followed(self.get(page.links[label]))

    def press(self, page, label, **typed):
        url, fields = page.forms[label]
        return self.post(url, fields | typed)

    def wait_for(self, text, path="", **query):
        """Return the page once it has the text."""

        def page_with_text():
            page = self.open(path, **query)
            return page if text in page.text else None

        return wait_until(page_with_text, repr(text))

    def _followed(self, page):
        return self.get(page.headers["Location"]) if page.status == 303 else page
