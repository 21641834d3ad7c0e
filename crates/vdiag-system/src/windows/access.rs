//! An access list that lets in this user, and nobody else.

use std::io;
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidA, ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetTokenInformation, PROTECTED_DACL_SECURITY_INFORMATION, PSECURITY_DESCRIPTOR,
    SECURITY_ATTRIBUTES, SetFileSecurityW, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::handles::{checked, owned, wide};

pub(super) struct ThisUserOnly(PSECURITY_DESCRIPTOR);

impl ThisUserOnly {
    pub(super) fn new() -> io::Result<Self> {
        // It takes nothing from the folder above, and hands full access down to what is made inside.
        let text = wide(format!("D:P(A;OICI;FA;;;{})", this_user()?));
        let mut descriptor = null_mut();
        // SAFETY: the text ends in a zero, and the size may be left out.
        checked(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                text.as_ptr(),
                SDDL_REVISION_1,
                &mut descriptor,
                null_mut(),
            )
        })?;
        Ok(Self(descriptor))
    }

    /// They point into `self`.
    pub(super) fn attributes(&self) -> SECURITY_ATTRIBUTES {
        SECURITY_ATTRIBUTES {
            nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
            lpSecurityDescriptor: self.0,
            bInheritHandle: 0,
        }
    }

    pub(super) fn restrict(&self, path: &Path) -> io::Result<()> {
        let parts = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
        // SAFETY: the path ends in a zero, and the descriptor lives as long as `self`.
        checked(unsafe { SetFileSecurityW(wide(path).as_ptr(), parts, self.0) })
    }
}

impl Drop for ThisUserOnly {
    fn drop(&mut self) {
        // SAFETY: Windows has allocated it for this value alone.
        unsafe { LocalFree(self.0) };
    }
}

/// Its id, as in `S-1-5-21-...`.
fn this_user() -> io::Result<String> {
    // The longest id has 68 bytes.
    let mut user = [0usize; 32];
    let (mut token, mut length, mut text) = (null_mut(), 0, null_mut());
    // SAFETY: each call gets room of the size that it is told, `user` is aligned for the struct at its start, and
    // `text` is copied before it is freed.
    unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let token = owned(token)?;
        let room = size_of_val(&user) as u32;
        checked(GetTokenInformation(token.as_raw_handle(), TokenUser, user.as_mut_ptr().cast(), room, &mut length))?;
        checked(ConvertSidToStringSidA((*user.as_ptr().cast::<TOKEN_USER>()).User.Sid, &mut text))?;
        let id = std::ffi::CStr::from_ptr(text.cast()).to_string_lossy().into_owned();
        LocalFree(text.cast());
        Ok(id)
    }
}
