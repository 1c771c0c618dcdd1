//! Finds the line on which a datapath program goes wrong. Portus's parser does not say.

/// Portus parses by recursion, and no statement this deep fits in its 16 temporaries.
const MAX_DEPTH: usize = 64;

const OPERATORS: &str = "+ add && and := bind if !if / div == eq ewma > gt < lt wrapped_max max \
                         min * mul || or - sub";

/// A word, or a list whose `word` is empty.
#[derive(Default)]
struct Node<'a> {
    line: usize,
    word: &'a str,
    items: Vec<Node<'a>>,
}

impl Node<'_> {
    fn head(&self) -> &str {
        self.items.first().map_or("", |item| item.word)
    }

    fn fault(&self, problem: &str) -> Option<String> {
        Some(format!("line {}: {problem}", self.line))
    }
}

/// Portus takes comments only between events, and panics on one inside an event.
pub fn without_comments(source: &str) -> String {
    let code = |line: &str| format!("{}\n", line.split('#').next().unwrap_or(line));
    source.lines().map(code).collect()
}

pub fn check_nesting(source: &str) -> Result<(), String> {
    parse(source).map(drop)
}

pub fn find_fault(source: &str) -> Option<String> {
    let forms = parse(source).ok()?;
    let Some((defs, events)) = forms.split_first().filter(|(defs, _)| defs.head() == "def") else {
        return Some("a program must begin with `(def ...)`".into());
    };
    if events.is_empty() {
        return Some("a program needs at least one `(when CONDITION ...)`".into());
    }
    let in_defs = defs.items[1..].iter().find_map(declaration_fault);
    in_defs.or_else(|| events.iter().find_map(event_fault))
}

fn parse(source: &str) -> Result<Vec<Node<'_>>, String> {
    let mut open = vec![Node::default()];
    for (text, line) in source.lines().zip(1..) {
        for piece in text.split_inclusive(['(', ')']) {
            let words = piece.trim_end_matches(['(', ')']).split_whitespace();
            let node = |word| Node {
                line,
                word,
                items: Vec::new(),
            };
            open.last_mut().unwrap().items.extend(words.map(node));
            if piece.ends_with('(') {
                if open.len() > MAX_DEPTH {
                    return Err(format!("line {line}: nested more than {MAX_DEPTH} deep"));
                }
                open.push(node(""));
            } else if piece.ends_with(')') {
                let list = open.pop().unwrap();
                let parent = open.last_mut();
                let parent = parent.ok_or(format!("line {line}: a `)` closes nothing"))?;
                parent.items.push(list);
            }
        }
    }
    let innermost = open.pop().unwrap();
    match open.is_empty() {
        true => Ok(innermost.items),
        false => Err(format!("line {}: a `(` is never closed", innermost.line)),
    }
}

fn declaration_fault(node: &Node) -> Option<String> {
    if node.head() == "Report" {
        return node.items[1..].iter().find_map(declaration_fault);
    }
    let parts = &node.items[usize::from(node.head() == "volatile")..];
    if parts.len() != 2 || parts.iter().any(|part| part.word.is_empty()) {
        return node.fault("declare a variable as `(name 0)` or `(volatile name 0)`");
    }
    parts.iter().find_map(expression_fault)
}

fn event_fault(node: &Node) -> Option<String> {
    if node.head() != "when" || node.items.len() < 3 {
        return node.fault("expected `(when CONDITION STATEMENT...)`");
    }
    node.items[1..].iter().find_map(expression_fault)
}

fn expression_fault(node: &Node) -> Option<String> {
    let (word, head) = (node.word, node.head());
    if !word.is_empty() {
        let plain = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '_';
        let valid = match word.starts_with(|c: char| c.is_ascii_digit()) {
            true => word.parse::<u64>().is_ok(),
            false => word == "+infinity" || word.chars().all(plain) && !word.starts_with("__"),
        };
        return match valid {
            true => None,
            false => node.fault(&format!("`{word}` is neither a name nor a whole number")),
        };
    }
    let operands = match head {
        "report" | "fallthrough" => 0,
        _ if OPERATORS.split_whitespace().any(|known| known == head) => 2,
        _ => return node.fault(&format!("unknown operator `{head}`")),
    };
    let given = node.items.len() - 1;
    if given != operands {
        return node.fault(&format!("`{head}` takes {operands} operands, not {given}"));
    }
    node.items[1..].iter().find_map(expression_fault)
}
