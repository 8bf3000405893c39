//! Finds what a script imports: the module `boathook`, and the program's own modules as `./name.js`.

use std::rc::Rc;

use rquickjs::loader::{ImportAttributes, Loader, Resolver};
use rquickjs::module::Declared;
use rquickjs::{Ctx, Error, Exception, Module};

use super::library::{self, Library};
use super::program::Program;

pub struct Imports(pub Rc<Program>);

/// Compiles one of the program's modules.
pub fn declare<'js>(ctx: &Ctx<'js>, program: &Program, name: &str) -> rquickjs::Result<Module<'js, Declared>> {
    let source = program.modules.get(name).ok_or_else(|| Error::new_loading(name))?;
    Module::declare(ctx.clone(), name, source.trim_start_matches('\u{feff}'))
}

impl Resolver for Imports {
    fn resolve<'js>(
        &mut self,
        ctx: &Ctx<'js>,
        importer: &str,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<String> {
        match name.strip_prefix("./") {
            Some(file) if file != library::NAME && self.0.modules.contains_key(file) => Ok(file.to_owned()),
            None if name == library::NAME => Ok(name.to_owned()),
            _ => {
                let others = self.0.modules.keys().filter(|file| *file != importer);
                let others = String::from_iter(others.map(|file| format!(", \"./{file}\"")));
                let message =
                    format!("{importer} cannot import {name:?}. It can import only \"{}\"{others}", library::NAME);
                Err(Exception::throw_message(ctx, &message))
            }
        }
    }
}

impl Loader for Imports {
    fn load<'js>(
        &mut self,
        ctx: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<Module<'js, Declared>> {
        if name == library::NAME {
            Module::declare_def::<Library, _>(ctx.clone(), name)
        } else {
            declare(ctx, &self.0, name)
        }
    }
}
