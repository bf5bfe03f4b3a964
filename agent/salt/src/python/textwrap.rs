//! Python's [`textwrap.wrap`](<https://docs.python.org/3/library/textwrap.html#textwrap.wrap>).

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

fn is_blank(chunk: &[char]) -> bool {
    chunk.iter().all(|c| c.is_whitespace())
}

/// Lines of at most `width` characters. The flags are `break_long_words` and `break_on_hyphens`.
pub fn wrap(text: &str, width: usize, cuts_long_words: bool, at_hyphens: bool) -> Vec<String> {
    let text: Vec<char> = text.chars().collect();
    let width = width.max(1);

    // A stack, with the next chunk on top.
    let mut ahead = chunks(&text, at_hyphens);
    ahead.reverse();

    let mut lines = Vec::new();
    while !ahead.is_empty() {
        // Only the first line keeps its leading spaces.
        ahead.pop_if(|chunk| !lines.is_empty() && is_blank(chunk));

        let mut line = Vec::new();
        let mut room = width;
        while let Some(chunk) = ahead.pop_if(|chunk| chunk.len() <= room) {
            room -= chunk.len();
            line.push(chunk);
        }

        // A word that no line could hold.
        if let Some(long) =
            ahead.pop_if(|chunk| chunk.len() > width && (cuts_long_words || line.is_empty()))
        {
            let (head, tail) = long.split_at(if cuts_long_words { room } else { long.len() });
            line.push(head);
            ahead.extend(Some(tail).filter(|tail| !tail.is_empty()));
        }

        line.pop_if(|chunk| is_blank(chunk));
        if !line.is_empty() {
            lines.push(line.concat().into_iter().collect());
        }
    }
    lines
}
