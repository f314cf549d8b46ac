"""Read the text of rendered figures."""

from xml.etree import ElementTree


def extract_svg_texts(svg):
    """Return the content of each ``<text>`` element of an SVG document."""
    elements = ElementTree.fromstring(svg).iter()
    return {"".join(element.itertext()) for element in elements if element.tag.endswith("}text")}
