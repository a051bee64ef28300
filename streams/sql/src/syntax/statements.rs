//! The grammar of statements.

use sqlparser::{
    dialect::GenericDialect,
    parser::Parser,
    tokenizer::{Token, TokenWithSpan},
};

use super::{Body, CreateSyntax, Emit, Name, QuerySyntax, bind_type};
use crate::{
    catalog::Kind,
    error::{Place, SqlError, brief},
    limits::MAX_DEPTH,
};

const STATEMENTS: [&str; 8] = ["CREATE", "DESCRIBE", "DROP", "EXPLAIN", "INSERT", "SELECT", "SHOW", "WITH"];
const UNSUPPORTED: [&str; 12] = [
    "ALTER", "BEGIN", "COMMIT", "COPY", "DELETE", "GRANT", "MERGE", "REVOKE", "ROLLBACK", "SET", "TRUNCATE",
    "UPDATE",
];

pub(super) fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

/// Reads the tokens of one statement.
pub(super) fn read(tokens: &[TokenWithSpan]) -> Result<Body, SqlError> {
    // The parser would take EMIT for an alias.
    let (tokens, emit) = match tokens {
        [query @ .., emit, what] if is_word(&emit.token, "EMIT") && is_word(&what.token, "CHANGES") => {
            (query, Some((Emit::Changes, emit.span.into())))
        }
        [query @ .., emit, what] if is_word(&emit.token, "EMIT") && is_word(&what.token, "FINAL") => {
            (query, Some((Emit::Final, emit.span.into())))
        }
        _ => (tokens, None),
    };
    // `EMIT CHANGES LIMIT n` reads as if the limit came first.
    let (tokens, emit) = match tokens {
        [query @ .., emit, what, limit, count]
            if is_word(&emit.token, "EMIT") && is_word(&what.token, "CHANGES") =>
        {
            ([query, &[limit.clone(), count.clone()]].concat(), Some((Emit::Changes, emit.span.into())))
        }
        _ => (tokens.to_vec(), emit),
    };
    let parser =
        Parser::new(&GenericDialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
    let mut reader = Reader { parser, emit };
    let body = reader.statement()?;
    if reader.parser.peek_token().token != Token::EOF {
        return Err(reader.expected("the end of the statement"));
    }
    reader.emit.map_or(Ok(body), |(_, at)| Err(at.error("EMIT belongs after a query")))
}

struct Reader<'a> {
    parser: Parser<'a>,
    emit: Option<(Emit, Place)>,
}

impl Reader<'_> {
    fn place(&self) -> Place {
        self.parser.peek_token().span.into()
    }

    fn sees(&self, word: &str) -> bool {
        is_word(&self.parser.peek_token().token, word)
    }

    /// Takes these words if they all come next.
    fn takes(&mut self, words: &str) -> bool {
        let found =
            words.split(' ').enumerate().all(|(n, word)| is_word(&self.parser.peek_nth_token(n).token, word));
        if found {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    fn expected(&self, what: &str) -> SqlError {
        match self.parser.peek_token().token {
            Token::EOF => Place::default().error(format!("expected {what}, found the end")),
            token => self.place().error(format!("expected {what}, found {}", brief(&token.to_string()))),
        }
    }

    fn expect(&mut self, token: &Token) -> Result<(), SqlError> {
        if self.parser.consume_token(token) { Ok(()) } else { Err(self.expected(&token.to_string())) }
    }

    fn name(&mut self) -> Result<Name, SqlError> {
        let Token::Word(word) = self.parser.peek_token().token else { return Err(self.expected("a name")) };
        Ok(Name { text: word.value, at: self.parser.next_token().span.into() })
    }

    fn separated<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, SqlError>,
    ) -> Result<Vec<T>, SqlError> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn bracketed<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T, SqlError>,
    ) -> Result<Vec<T>, SqlError> {
        self.expect(&Token::LParen)?;
        let items = self.separated(item)?;
        if self.parser.consume_token(&Token::RParen) { Ok(items) } else { Err(self.expected(", or )")) }
    }

    fn sees_bracket(&self) -> bool {
        self.parser.peek_token().token == Token::LParen
    }

    fn sees_query(&self) -> bool {
        self.sees("SELECT") || self.sees("WITH") || self.sees_bracket()
    }

    fn statement(&mut self) -> Result<Body, SqlError> {
        if self.takes("EXPLAIN") {
            if self.sees_query() || self.sees("CREATE") {
                return Ok(Body::Explain(Box::new(self.statement()?)));
            }
            return self.name().map(Body::ExplainJob);
        }
        if self.sees_query() {
            self.query().map(Body::Query)
        } else if self.takes("CREATE") {
            self.create().map(Body::Create)
        } else if self.takes("INSERT INTO") {
            self.insert()
        } else if self.takes("DROP") {
            let (kind, if_exists, name) = (self.kind("DROP")?, self.takes("IF EXISTS"), self.name()?);
            Ok(Body::Drop { kind, name, if_exists, delete_topic: self.takes("DELETE TOPIC") })
        } else if self.takes("DESCRIBE") || self.takes("DESC") {
            self.name().map(Body::Describe)
        } else if self.takes("SHOW") {
            self.show()
        } else if self.takes("INSERT") {
            Err(self.expected("INTO"))
        } else if let Some(word) = UNSUPPORTED.into_iter().find(|word| self.sees(word)) {
            Err(self.place().unsupported(word))
        } else {
            Err(self.place().unknown("statement", &self.parser.peek_token().token.to_string(), STATEMENTS))
        }
    }

    fn show(&mut self) -> Result<Body, SqlError> {
        let choices = [
            ("STREAMS", Body::Show(Some(Kind::Stream))),
            ("TABLES", Body::Show(Some(Kind::Table))),
            ("ALL", Body::Show(None)),
            ("FUNCTIONS", Body::ShowFunctions),
        ];
        let chosen = choices.into_iter().find(|(word, _)| self.takes(word));
        chosen.map(|(_, body)| body).ok_or_else(|| self.expected("STREAMS, TABLES, ALL or FUNCTIONS"))
    }

    fn kind(&mut self, verb: &str) -> Result<Kind, SqlError> {
        if let Some(word) =
            ["VIEW", "MATERIALIZED", "INDEX", "FUNCTION", "SCHEMA"].iter().find(|word| self.sees(word))
        {
            return Err(self
                .place()
                .error(format!("{verb} {word} is not supported; there are only STREAM and TABLE")));
        }
        let kind = [Kind::Stream, Kind::Table].into_iter().find(|kind| self.takes(kind.word()));
        kind.ok_or_else(|| self.expected("STREAM or TABLE"))
    }

    fn query(&mut self) -> Result<QuerySyntax, SqlError> {
        let at = self.place();
        let query = self.parser.parse_query().map_err(|error| match SqlError::from(error) {
            error if error.message().contains("the end") => error,
            error => error.or_at(at),
        })?;
        Ok(QuerySyntax { query, emit: self.emit.take() })
    }

    fn create(&mut self) -> Result<CreateSyntax, SqlError> {
        let (or_replace, kind) = (self.takes("OR REPLACE"), self.kind("CREATE")?);
        let (if_not_exists, name) = (self.takes("IF NOT EXISTS"), self.name()?);
        let (mut columns, mut key) = (Vec::new(), Vec::new());
        if self.sees_bracket() {
            self.bracketed(|reader| {
                if reader.takes("PRIMARY KEY") {
                    key.extend(reader.bracketed(Self::name)?);
                    return Ok(());
                }
                let (name, at) = (reader.name()?, reader.place());
                let ty = bind_type(&reader.parser.parse_data_type()?, at)?;
                if reader.takes("PRIMARY KEY") || reader.takes("KEY") {
                    key.push(name.clone());
                }
                let constraints = ["NOT NULL", "DEFAULT", "UNIQUE", "CHECK", "REFERENCES"];
                let at = reader.place();
                columns.push((name, ty));
                constraints
                    .into_iter()
                    .find(|words| reader.takes(words))
                    .map_or(Ok(()), |words| Err(at.unsupported(words)))
            })?;
        }
        let options = if self.takes("WITH") { self.bracketed(Self::option)? } else { Vec::new() };
        let query = match columns.is_empty() {
            true if self.takes("AS") => Some(self.query()?),
            true => return Err(self.expected("columns in brackets, or AS and a query")),
            false if self.sees("AS") => {
                return Err(self.place().error("give either columns or a query, not both"));
            }
            false => None,
        };
        Ok(CreateSyntax { kind, name, or_replace, if_not_exists, columns, key, options, query })
    }

    fn option(&mut self) -> Result<(Name, Name), SqlError> {
        let name = self.name()?;
        self.expect(&Token::Eq)?;
        self.takes("INTERVAL");
        let text = match self.parser.peek_token().token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            Token::Word(word) => word.value,
            _ => return Err(self.expected("a value in single quotes")),
        };
        Ok((name, Name { text, at: self.parser.next_token().span.into() }))
    }

    fn insert(&mut self) -> Result<Body, SqlError> {
        let into = self.name()?;
        let columns = if self.sees_bracket() { self.bracketed(Self::name)? } else { Vec::new() };
        if self.sees_query() {
            return Err(self.place().error("INSERT ... SELECT is not supported; use CREATE STREAM ... AS"));
        }
        if !self.takes("VALUES") {
            return Err(self.expected("VALUES"));
        }
        let rows = self.separated(|reader| reader.bracketed(|reader| Ok(reader.parser.parse_expr()?)))?;
        Ok(Body::Insert { into, columns, rows })
    }
}
