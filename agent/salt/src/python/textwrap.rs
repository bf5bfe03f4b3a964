//! Python's `textwrap.wrap`.

/// Runs of spaces, and words, which also end after a hyphen between letters.
fn chunks(text: &[char], at_hyphens: bool) -> Vec<&[char]> {
    let is_letter = |at: usize| text.get(at).is_some_and(|c| c.is_alphabetic() || *c == '_');
    let follows_hyphen = |at: usize| {
        at > 2 && text[at - 1] == '-' && [at - 3, at - 2, at, at + 1].into_iter().all(is_letter)
    };
    let begins = |at: &usize| {
        text[*at].is_whitespace() != text[at - 1].is_whitespace()
            || (at_hyphens && follows_hyphen(*at))
    };
    let bounds: Vec<usize> = [0]
        .into_iter()
        .chain((1..text.len()).filter(begins))
        .chain([text.len()])
        .collect();
    bounds
        .windows(2)
        .map(|pair| &text[pair[0]..pair[1]])
        .filter(|chunk| !chunk.is_empty())
        .collect()
}

pub fn wrap(text: &str, width: usize, cuts_long_words: bool, at_hyphens: bool) -> Vec<String> {
    let (text, width) = (text.chars().collect::<Vec<_>>(), width.max(1));
    let is_blank = |chunk: &[char]| chunk.iter().all(|c| c.is_whitespace());
    let (mut ahead, mut lines) = (chunks(&text, at_hyphens), Vec::new());
    ahead.reverse();
    while !ahead.is_empty() {
        ahead.pop_if(|chunk| !lines.is_empty() && is_blank(chunk));
        let (mut line, mut room) = (Vec::new(), width);
        while let Some(chunk) = ahead.pop_if(|chunk| chunk.len() <= room) {
            room -= chunk.len();
            line.push(chunk);
        }
        if let Some(long) =
            ahead.pop_if(|chunk| chunk.len() > width && (cuts_long_words || line.is_empty()))
        {
            let (head, tail) = long.split_at(if cuts_long_words { room } else { long.len() });
            line.push(head);
            ahead.extend(Some(tail).filter(|tail| !tail.is_empty()));
        }
        line.pop_if(|chunk| is_blank(chunk));
        lines.extend((!line.is_empty()).then(|| line.concat().into_iter().collect()));
    }
    lines
}
