// Returns the page's address, and its HTML unless that is longer than `limit`.
// crawlkit/html/tree.py reads the shadow roots and the comments that this writes.
limit => {
    const headings = "h1, h2, h3, h4, h5, h6";
    const blocks = `address, article, aside, blockquote, center, dd, details, dialog, div, dl, dt,
        fieldset, figcaption, figure, footer, form, header, hgroup, hr, li, main, menu, nav, ol, p,
        pre, search, section, summary, table, ul, ${headings}`;
    const sections = "thead, tbody, tfoot";
    // A script can put an element in these places. An HTML parser would move it, or drop its tag.
    const misplaced = `p :is(${blocks}), a a, button button, form form,
        :is(${headings}) > :is(${headings}), li li:not(li :is(ul, ol) > *),
        :is(dd, dt) :is(dd, dt):not(:is(dd, dt) dl > *),
        table > :not(${sections}, tr, caption, colgroup, script, style, template),
        :is(${sections}) > :not(tr, script, style, template),
        tr > :not(td, th, script, style, template),
        :is(${sections}, caption):not(table > *), tr:not(:is(table, ${sections}) > *),
        :is(td, th):not(tr > *),
        head > :not(base, link, meta, noscript, script, style, template, title)`;

    const roots = [document], comments = [];
    for (const root of roots) {
        for (const element of root.querySelectorAll("*")) {
            if (element.shadowRoot) roots.push(element.shadowRoot);
        }
        for (const element of root.querySelectorAll(misplaced)) {
            if (element.parentNode instanceof SVGElement) continue;
            const start = document.createComment("crawlkit:keep");
            const end = document.createComment("/crawlkit:keep");
            element.before(start);
            element.after(end);
            comments.push(start, end);
        }
    }

    const top = document.documentElement, shadowRoots = roots.slice(1);
    let html = document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "";
    if (shadowRoots.length) {
        const startTag = top.cloneNode().outerHTML.replace(/<\/[^<]*>$/, "");
        html += `${startTag}${top.getHTML({shadowRoots})}</${top.localName}>`;
    } else if (top) {
        html += top.outerHTML;
    }
    if (comments.length) html += "<!--crawlkit:has-kept-->";
    for (const comment of comments) comment.remove();
    return [location.href, html.length > limit ? null : html];
}
