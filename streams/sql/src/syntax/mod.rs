//! From text to statements. sqlparser reads queries, expressions and types; the statements round them are ours.

mod statements;
mod types;

use std::sync::Arc;

use sqlparser::{
    ast,
    dialect::GenericDialect,
    parser::ParserError,
    tokenizer::{Token, TokenWithSpan, Tokenizer},
};

pub(crate) use self::types::bind_type;
use crate::{
    catalog::Kind,
    error::{Place, SqlError},
    limits::{MAX_BRACKETS, MAX_DEPTH, MAX_SCRIPT_BYTES, MAX_TOKENS, MAX_WORD_BYTES},
    types::Type,
};

/// A statement whose syntax is right. [`prepare`](Self::prepare) checks the rest.
#[derive(Debug)]
pub struct Statement {
    pub(crate) script: Arc<str>,
    pub(crate) text: String,
    pub(crate) at: Place,
    pub(crate) body: Body,
}

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub text: String,
    pub at: Place,
}

impl From<&ast::Ident> for Name {
    fn from(ident: &ast::Ident) -> Self {
        Self { text: ident.value.clone(), at: ident.span.into() }
    }
}

#[derive(Debug)]
pub(crate) enum Body {
    Create(CreateSyntax),
    Insert { into: Name, columns: Vec<Name>, rows: Vec<Vec<ast::Expr>> },
    Drop { kind: Kind, name: Name, if_exists: bool, delete_topic: bool },
    Show(Option<Kind>),
    ShowFunctions,
    Describe(Name),
    Explain(Box<Body>),
    ExplainJob(Name),
    Query(QuerySyntax),
}

#[derive(Debug)]
pub(crate) struct CreateSyntax {
    pub kind: Kind,
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub columns: Vec<(Name, Type)>,
    pub key: Vec<Name>,
    /// Each option's name and value.
    pub options: Vec<(Name, Name)>,
    pub query: Option<QuerySyntax>,
}

#[derive(Debug)]
pub(crate) struct QuerySyntax {
    pub query: Box<ast::Query>,
    pub emit: Option<(Emit, Place)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Emit {
    Changes,
    Final,
}

/// Reads statements that are separated by `;`. One mistake refuses them all.
pub fn parse(script: &str) -> Result<Vec<Statement>, SqlError> {
    if script.len() > MAX_SCRIPT_BYTES {
        return Err(Place::default()
            .error(format!("the script is over {} MiB long; split it", MAX_SCRIPT_BYTES >> 20)));
    }
    split(&script.into()).map_err(|error| error.quoting(script))
}

/// Whether a shell has a whole statement: the text is empty, or ends with a `;` outside any quote or comment.
pub fn is_complete(text: &str) -> bool {
    match tokenize(text) {
        Ok(tokens) => tokens.last().is_none_or(|last| last.token == Token::SemiColon),
        Err(error) => !error.message().contains("Unterminated") && !error.message().contains("EOF"),
    }
}

fn tokenize(script: &str) -> Result<Vec<TokenWithSpan>, SqlError> {
    let tokens = Tokenizer::new(&GenericDialect, script).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| Place::from(error.location).error(error.message))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

fn split(script: &Arc<str>) -> Result<Vec<Statement>, SqlError> {
    let tokens = tokenize(script)?;
    let mut cursor = Cursor { rest: script, at: Place { line: 1, column: 1 } };
    let mut parsed = Vec::new();
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else { continue };
        let (at, end) = (Place::from(first.span), Place::from(last.span.end));
        check_size(tokens)?;
        cursor.take_until(at);
        let text = cursor.take_until(end).to_owned();
        let body = statements::read(tokens).map_err(|error| error.or_at(end))?;
        parsed.push(Statement { script: Arc::clone(script), text, at, body });
    }
    Ok(parsed)
}

/// Cuts a script at places, which must come in order.
struct Cursor<'a> {
    rest: &'a str,
    at: Place,
}

impl<'a> Cursor<'a> {
    fn take_until(&mut self, end: Place) -> &'a str {
        let mut chars = self.rest.chars();
        while self.at != end {
            self.at = match chars.next() {
                Some('\n') => Place { line: self.at.line + 1, column: 1 },
                Some(_) => Place { column: self.at.column + 1, ..self.at },
                None => break,
            };
        }
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.len() - chars.as_str().len());
        taken
    }
}

pub(crate) fn check_word(name: &str, at: Place) -> Result<(), SqlError> {
    if name.len() > MAX_WORD_BYTES {
        return Err(at.error(format!("a name is over {MAX_WORD_BYTES} bytes long; shorten it")));
    }
    Ok(())
}

/// Bounds the trees that the parser can build, before it builds them.
fn check_size(tokens: &[TokenWithSpan]) -> Result<(), SqlError> {
    let inserts = statements::is_word(&tokens[0].token, "INSERT");
    let (mut count, mut depth) = (0, 0_usize);
    // At its own limit the parser takes these two words for names, and then reports something else.
    let (mut cases, mut nots) = (0_usize, 0);
    for token in tokens {
        let is = |word| usize::from(statements::is_word(&token.token, word));
        (cases, nots) = ((cases + is("CASE")).saturating_sub(is("END")), (nots + 1) * is("NOT"));
        if cases + nots + depth + 2 > MAX_DEPTH {
            return Err(crate::bind::too_deep(token.span.into()));
        }
        count += 1;
        match &token.token {
            Token::Word(word) => check_word(&word.value, token.span.into())?,
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen | Token::RBracket | Token::RBrace => depth = depth.saturating_sub(1),
            Token::Comma if inserts && depth == 0 => count = 0,
            _ => {}
        }
        if depth > MAX_BRACKETS {
            return Err(
                Place::from(token.span).error(format!("brackets are nested more than {MAX_BRACKETS} deep"))
            );
        }
        if count > MAX_TOKENS {
            return Err(
                Place::from(token.span).error(format!("the statement has more than {MAX_TOKENS} tokens"))
            );
        }
    }
    Ok(())
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return crate::bind::too_deep(Place::default());
        };
        let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Place { line: line.parse().ok()?, column: column.parse().ok()? }))
        });
        let (message, at) = placed.unwrap_or((&text, Place::default()));
        let message =
            message.replacen("Expected: ", "expected ", 1).replacen("found: EOF", "found the end", 1);
        let message = message.replacen("found: ", "found ", 1);
        at.error(&message[..message.floor_char_boundary(300)])
    }
}
