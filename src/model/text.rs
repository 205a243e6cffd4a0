//! Keeps users' text harmless and short in terminals, events and suggested commands.

/// Whether a character can move a cursor, forge a line, reverse the text around it, or hide in it.
pub fn is_deceptive(c: char) -> bool {
    let is_invisible = matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}');
    c.is_control() || is_invisible || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_deceptive(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) });
    escaped
}

/// A name in any encoding. A byte that is not UTF-8 becomes such as `\xff`.
pub fn escaped(bytes: &[u8]) -> String {
    let parts = bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    parts.collect::<Vec<_>>().concat()
}

/// Such as "no faults", "1 fault" or "2 faults".
pub fn counted(count: usize, one: &str, many: &str) -> String {
    match count {
        0 => format!("no {many}"),
        1 => format!("1 {one}"),
        _ => format!("{count} {many}"),
    }
}

/// At most `bytes` bytes from the start of `text`.
pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Fits `text` into `bytes` by dropping its middle: a message starts with its cause and ends with its fix.
pub fn abridged(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let half = bytes.saturating_sub(3) / 2;
    format!("{}...{}", cut(text, half), &text[text.ceil_char_boundary(text.len() - half)..])
}

/// A user's value, as a message quotes it.
pub fn quoted(text: &str) -> String {
    format!("{:?}", abridged(text, 200))
}

/// One word of a command that we suggest.
pub fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-:=,".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(printable("a\x1b[2J\nb"), r"a\u{1b}[2J\nb");
        assert_eq!(shell_word("/x/it's $(id)"), r"'/x/it'\''s $(id)'");
        assert_eq!(abridged("causeééééééfix", 13), "cause...éfix");
    }
}
