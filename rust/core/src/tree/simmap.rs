//! The states along a branch, as SIMMAP writes them: from the child back to the parent.

use super::lexer::Lexer;
use crate::Result;

const STOPS: &[u8] = b",:;{}()]";
/// Files round each length, so the segments may exceed their branch by this share of it.
const ROUNDING: f64 = 1e-3;

/// A stretch of the branch to `node` that is in one state.
#[derive(Debug, Clone, PartialEq)]
pub struct Segment {
    pub node: usize,
    pub state: String,
    pub length: f64,
}

fn state(lexer: &mut Lexer<'_>) -> Result<String> {
    let (start, state) = (*lexer, lexer.label(STOPS)?);
    if state.is_empty() { Err(start.error("expected the name of a state")) } else { Ok(state) }
}

fn length(lexer: &mut Lexer<'_>) -> Result<f64> {
    let start = *lexer;
    let length = if lexer.eat(b',')? { lexer.number(STOPS)? } else { None };
    length.filter(|length| length.is_finite() && *length >= 0.0).ok_or_else(|| {
        start.error("expected a comma and then the time in this state, as in {a,0.1:b,0.2}")
    })
}

/// Version 1.0, after the brace of `{state,length:state,length}`. Gives the branch's length.
pub(super) fn braces(lexer: &mut Lexer<'_>, node: usize, out: &mut Vec<Segment>) -> Result<f64> {
    let mut total = 0.0;
    loop {
        let (state, length) = (state(lexer)?, length(lexer)?);
        out.push(Segment { node, state, length });
        total += length;
        if lexer.eat(b'}')? {
            return Ok(total);
        }
        if !lexer.eat(b':')? {
            return Err(lexer.error("expected ':' or '}'; a time needs a decimal point"));
        }
    }
}

/// Version 1.5, after the brace of `[&map={state,length,state}]`. The last state has what is
/// left of the branch.
pub(super) fn comment(
    mut lexer: Lexer<'_>,
    node: usize,
    branch: f64,
    out: &mut Vec<Segment>,
) -> Result<()> {
    let (start, mut left) = (lexer, branch);
    loop {
        let state = state(&mut lexer)?;
        if lexer.eat(b'}')? {
            if branch.is_nan() || left < -ROUNDING * branch {
                return Err(
                    start.error("the branch needs a length that holds the times of its map")
                );
            }
            out.push(Segment { node, state, length: left.max(0.0) });
            return Ok(());
        }
        let length = length(&mut lexer)?;
        out.push(Segment { node, state, length });
        left -= length;
        if !lexer.eat(b',')? {
            return Err(lexer.error("expected ',' and a state, as in [&map={a,0.1,b}]"));
        }
    }
}
