//! The signatures of the published crates, read from rustdoc's pages, which stable Rust writes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Lines;
use crate::{cargo, mpi, shell};

/// The implementations that the compiler adds, of which programs rely on these alone.
const AUTO_TRAITS: [&str; 2] = ["Send for ", "Sync for "];

/// Documents every published library with all features, and lists each one's items.
pub(super) fn crates() -> Result<BTreeMap<String, Lines>> {
    let names = cargo::published_libraries()?;
    let pages = shell::root().join("target/doc");
    let mut doc = mpi::cargo()?;
    doc.args(["doc", "--no-deps", "--lib", "--all-features"]).env("RUSTDOCFLAGS", "-D warnings");
    shell::run(doc.args(names.iter().map(|name| format!("--package={name}"))))?;
    let mut crates = BTreeMap::new();
    for name in names {
        let (library, mut lines) = (name.replace('-', "_"), Lines::new());
        read_module(&pages.join(&library), &library, "", &mut lines)?;
        let plain =
            |line: &String| line.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
        crates.insert(name, lines.iter().map(plain).collect::<Lines>());
    }
    ensure!(crates.values().any(|lines| !lines.is_empty()), "rustdoc's pages have a new layout");
    Ok(crates)
}

fn read_module(folder: &Path, library: &str, module: &str, lines: &mut Lines) -> Result<()> {
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if path.is_dir() {
            read_module(&path, library, &format!("{module}{file}::"), lines)?;
        } else if let [_kind, name, "html"] = file.split('.').collect::<Vec<_>>()[..] {
            let item = signatures(&fs::read_to_string(&path)?, library);
            lines.extend(item.into_iter().map(|line| format!("{module}{name}: {line}")));
        } else if file == "index.html" {
            let page = fs::read_to_string(&path)?;
            let uses = all_between(&page, "<code>pub use ", "</code>");
            lines.extend(uses.map(|used| format!("{module}use {}", text(used))));
        }
    }
    Ok(())
}

/// What one item's page declares. A page that only redirects declares nothing.
fn signatures(page: &str, library: &str) -> Vec<String> {
    let Some(declaration) = all_between(page, "<pre class=\"rust item-decl\">", "</pre>").next()
    else {
        return Vec::new();
    };
    let heading = before(page, "<pre class=\"rust item-decl\">");
    match all_between(heading, "/src/", "/").next() {
        Some(home) if home == library => {}
        _ => return vec!["re-exported".into()],
    }
    let page = before(before(page, "id=\"blanket-implementations\""), "id=\"implementors\"");
    let (page, auto) = page.split_once("id=\"synthetic-implementations\"").unwrap_or((page, ""));
    let (own, traits) = page.split_once("id=\"trait-implementations\"").unwrap_or((page, ""));
    let impls = |html| all_between(html, "<h3 class=\"code-header\">", "</h3>").map(text);
    let members =
        all_between(before(own, "id=\"deref-methods"), "<h4 class=\"code-header\">", "</h4>");
    let is_relied_on = |line: &String| AUTO_TRAITS.iter().any(|name| line.contains(name));
    let mut lines = parts(declaration);
    lines.extend(members.map(text).chain(impls(traits)).chain(impls(auto).filter(is_relied_on)));
    lines
}

/// A declaration's head, then each field or variant, so that adding one removes no line.
fn parts(declaration: &str) -> Vec<String> {
    let declaration = without_tags(declaration, ("<summary", "</summary>"));
    let mut parts: Vec<String> = Vec::new();
    let mut depth = 0;
    for line in declaration.lines().map(text) {
        match parts.last_mut() {
            Some(last) if depth > 1 || !last.ends_with([',', '{', '}', ';']) => {
                *last = format!("{last} {line}");
            }
            _ => parts.push(line.clone()),
        }
        depth += line.matches(['{', '(']).count() as isize;
        depth -= line.matches(['}', ')']).count() as isize;
    }
    parts.iter().map(|part| text(part)).filter(|part| !matches!(&**part, "" | "}")).collect()
}

fn before<'a>(html: &'a str, end: &str) -> &'a str {
    html.split_once(end).map_or(html, |(before, _)| before)
}

fn all_between<'a>(html: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    html.split(start).skip(1).map(move |rest| before(rest, end))
}

fn without_tags(html: &str, (start, end): (&str, &str)) -> String {
    let mut pieces = html.split(start);
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once(end).map_or(piece, |(_, after)| after));
    std::iter::once(first).chain(rest).collect()
}

/// The words of `html` on one line, however rustdoc has wrapped them. Entities stay until the end,
/// so that a second pass finds no false tags.
fn text(html: &str) -> String {
    let html = html.replace("<div class=\"where\">", " ").replace("</div>", " ").replace('ⓘ', "");
    let words = without_tags(&html, ("<", ">")).split_whitespace().collect::<Vec<_>>().join(" ");
    words.replace("( ", "(").replace(", )", ")")
}
