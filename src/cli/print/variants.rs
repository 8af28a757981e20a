//! Prints the results of a command that deals with every variant of a recipe.

use serde::Serialize;

use super::exit::{self, Code};
use crate::builder::{Builder, public_variant};
use crate::cli::args::Global;
use crate::cli::print;
use crate::error::Result;
use crate::format::output::{VariantOutput, VariantsOutput};
use crate::model::point::Point;
use crate::run::variants::side_by_side;
use crate::text::printable;

/// A command's result for one variant.
pub struct Answer<T> {
    pub json: T,
    pub text: String,
    pub code: Code,
}

impl<T> Answer<T> {
    pub fn success(json: T, text: String) -> Self {
        Self {
            json,
            text,
            code: Code::SUCCESS,
        }
    }
}

/// Does `work` for each variant, side by side, and prints the answers.
pub fn for_each<T: Serialize + Send>(
    builders: &mut [Builder],
    global: &Global,
    work: impl Fn(&mut Builder) -> Result<Answer<T>> + Sync,
) -> Result<Code> {
    let answers = side_by_side(builders, work)?;
    let variants = builders
        .iter()
        .map(|builder| public_variant(&builder.project.recipe));
    print(variants.zip(answers).collect(), global)
}

/// A recipe with no matrix has one variant, which is empty, and its answer is printed as it is.
pub fn print<T: Serialize>(
    answers: Vec<(Point, Result<Answer<T>>)>,
    global: &Global,
) -> Result<Code> {
    let mut variants = Vec::new();
    let mut texts = Vec::new();
    let mut codes = Vec::new();
    for (params, answer) in answers {
        match answer {
            answer if params.is_empty() => {
                let Answer { json, text, code } = answer?;
                print::result(global, &json, text)?;
                return Ok(code);
            }
            Ok(Answer { json, text, code }) => {
                texts.push(format!("# {}\n{text}", printable(&params.to_string())));
                codes.push(code);
                variants.push(VariantOutput {
                    params,
                    result: Some(json),
                    error: None,
                });
            }
            Err(error) => {
                let code = exit::report_variant(&params, &error);
                codes.push(code);
                variants.push(VariantOutput {
                    params,
                    result: None,
                    error: Some(exit::details(&error, code)),
                });
            }
        }
    }
    print::result(global, &VariantsOutput { variants }, texts.join("\n\n"))?;
    Ok(overall(&codes))
}

/// The exit code for all variants: a bad verdict in any of them wins, and otherwise the first error.
pub fn overall(codes: &[Code]) -> Code {
    if codes.contains(&Code::FAILURE) {
        return Code::FAILURE;
    }
    codes
        .iter()
        .copied()
        .find(|code| *code != Code::SUCCESS)
        .unwrap_or(Code::SUCCESS)
}
