//! Finds the mutations in a GraphQL request. It checks no more of the grammar than that takes, and gives up on whatever
//! a server could read otherwise.

use std::collections::BTreeSet;

use serde::{Deserialize, de::IgnoredAny};

/// Each is an action.
const MOST_MUTATIONS: usize = 64;

/// No other key, and none twice: servers differ on which would count.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(dead_code, reason = "these keys are only allowed")]
struct Envelope {
    query: String,
    operation_name: Option<IgnoredAny>,
    variables: Option<IgnoredAny>,
    extensions: Option<IgnoredAny>,
}

/// The mutations of a JSON body, which may be a batch. None if it cannot be told.
pub fn in_json(body: &[u8]) -> Option<BTreeSet<String>> {
    let batch: Vec<Envelope> = match body.trim_ascii_start() {
        [b'{', ..] => vec![serde_json::from_slice(body).ok()?],
        _ => serde_json::from_slice(body).ok()?,
    };
    in_documents(batch.iter().map(|envelope| envelope.query.as_str())).filter(|_| !batch.is_empty())
}

/// The top fields of every mutation in these documents, whichever operation the request selects.
pub fn in_documents<'a>(documents: impl IntoIterator<Item = &'a str>) -> Option<BTreeSet<String>> {
    let mut mutations = BTreeSet::new();
    for document in documents {
        let mut tokens = Tokens(document);
        let mut next = tokens.next().filter(|token| *token != Token::End)?;
        while next != Token::End {
            let is_mutation = match next {
                Token::Mark('{') | Token::Name("query" | "subscription" | "fragment") => false,
                Token::Name("mutation") => true,
                _ => return None,
            };
            while next != Token::Mark('{') {
                next = tokens.next_outer().filter(|token| *token != Token::End)?;
            }
            if is_mutation { tokens.fields(&mut mutations) } else { tokens.skip_to('}') }?;
            next = tokens.next()?;
        }
    }
    Some(mutations)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token<'a> {
    Name(&'a str),
    Mark(char),
    /// A string or a number.
    Value,
    End,
}

/// What is left of a document.
#[derive(Clone, Copy)]
struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    /// Reads a selection up to its closing brace. A fragment's fields are not followed.
    fn fields(&mut self, names: &mut BTreeSet<String>) -> Option<()> {
        loop {
            match self.next_outer()? {
                Token::Mark('}') => return Some(()),
                Token::Mark('{') => self.skip_to('}')?,
                Token::Mark('@') => drop(self.next().filter(|token| matches!(token, Token::Name(_)))?),
                // An alias.
                Token::Name(_) if { *self }.next()? == Token::Mark(':') => drop(self.next()),
                Token::Name("__typename") => {}
                Token::Name(name) if names.len() < MOST_MUTATIONS => drop(names.insert(name.to_owned())),
                _ => return None,
            }
        }
    }

    /// The next token that is not in parentheses.
    fn next_outer(&mut self) -> Option<Token<'a>> {
        loop {
            match self.next()? {
                Token::Mark('(') => self.skip_to(')')?,
                token => return Some(token),
            }
        }
    }

    fn skip_to(&mut self, closing: char) -> Option<()> {
        let mut open = vec![closing];
        while !open.is_empty() {
            match self.next()? {
                Token::Mark('{') => open.push('}'),
                Token::Mark('(') => open.push(')'),
                Token::Mark(mark @ ('}' | ')')) => drop(open.pop().filter(|wanted| *wanted == mark)?),
                Token::End => return None,
                _ => {}
            }
        }
        Some(())
    }

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            self.0 = self.0.trim_start_matches([' ', '\t', '\n', '\r', ',', '\u{feff}']);
            let Some(first) = self.0.chars().next() else { return Some(Token::End) };
            match first {
                '#' => {
                    let comment = self.take(|character| !"\n\r".contains(character));
                    // Some lexers end a comment at one of these.
                    let may_end = |it: char| it.is_control() && it != '\t' || matches!(it, '\u{2028}' | '\u{2029}');
                    (!comment.contains(may_end)).then_some(())?
                }
                '"' => return self.string(),
                'a'..='z' | 'A'..='Z' | '_' => return Some(Token::Name(self.take(is_in_name))),
                '0'..='9' | '-' => {
                    let number = self.take(|character| is_in_name(character) || "+-.".contains(character));
                    return number.parse::<f64>().ok().map(|_| Token::Value);
                }
                '!' | '$' | '&' | '(' | ')' | '.' | ':' | '=' | '@' | '[' | ']' | '{' | '|' | '}' => {
                    self.0 = &self.0[1..];
                    return Some(Token::Mark(first));
                }
                _ => return None,
            }
        }
    }

    fn string(&mut self) -> Option<Token<'a>> {
        const BLOCK: &str = r#"""""#;
        if let Some(rest) = self.0.strip_prefix(BLOCK) {
            let (text, after) = rest.split_once(BLOCK)?;
            // Lexers differ on an escaped end, and on a quote next to one.
            self.0 = Some(after).filter(|after| !text.ends_with('\\') && !after.starts_with('"'))?;
            return Some(Token::Value);
        }
        let mut characters = self.0[1..].chars();
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => drop(characters.next().filter(|escaped| r#""\/bfnrtu"#.contains(*escaped))?),
                '\n' | '\r' | '\0' => return None,
                _ => {}
            }
        }
        self.0 = characters.as_str();
        Some(Token::Value)
    }

    fn take(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|character| !is_wanted(character)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(names: Option<BTreeSet<String>>) -> String {
        names.map_or("unread".into(), |names| Vec::from_iter(names).join(" "))
    }

    #[test]
    fn every_mutation_is_found_and_nothing_else() {
        for (document, expected) in [
            ("{ viewer { login } }", ""),
            ("query mutation($mutation: A = {b: -1.5e3}) { mutation(c: \"} mutation { x }\") { ...F } }", ""),
            ("# mutation { x }\nsubscription { a } fragment F on T { b }", ""),
            ("mutation { addStar(input: {id: \"\\\"\"}) { id } }", "addStar"),
            (
                "mutation M($a: B!) @c(d: {}) { addStar: merge(e: \"\"\"\"a\" } \"\"\") @f { g }, close __typename }",
                "close merge",
            ),
            ("query A { a } mutation B { merge }", "merge"),
            ("{ a } # \rmutation { merge }", "merge"),
            ("{ a } # \u{2028}mutation { merge }", "unread"),
            ("mutation { ...F } fragment F on Mutation { merge }", "unread"),
            ("mutation { ... on Mutation { merge } }", "unread"),
            ("{ a(b: \"\"\"\\\"\"\") } mutation { merge } #\"\"\") }", "unread"),
            ("{ a ) mutation { merge }", "unread"),
            ("Mutation { merge }", "unread"),
            ("mutation { merge", "unread"),
            ("", "unread"),
        ] {
            assert_eq!(joined(in_documents([document])), expected, "{document}");
        }
    }

    #[test]
    fn a_body_with_two_readings_is_not_read() {
        for (body, expected) in [
            (r#"{"query": "{a}", "variables": {"query": "mutation {b}"}, "operationName": null}"#, ""),
            (r#"[{"query": "{a}"}, {"query": "\u006dutation {b}"}]"#, "b"),
            (r#"{"query": "mutation {b}", "query": "{a}"}"#, "unread"),
            (r#"{"query": "{a}", "Query": "mutation {b}"}"#, "unread"),
            (r#"{"query": "{a}"} {"query": "mutation {b}"}"#, "unread"),
            (r#"{"extensions": {"persistedQuery": {}}}"#, "unread"),
            ("[]", "unread"),
        ] {
            assert_eq!(joined(in_json(body.as_bytes())), expected, "{body}");
        }
    }
}
