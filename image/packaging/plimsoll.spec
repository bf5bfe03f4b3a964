# make.py defines the plimsoll_ macros. The scripts are in Lua, so that the package needs no shell
# and installs into an empty root.
Name: plimsoll
Version: %{plimsoll_version}
Release: 1
Summary: %{plimsoll_summary}
License: Apache-2.0
AutoReqProv: no

%description
%{plimsoll_description}

%install
cp -a "%{plimsoll_tree}/." "%{buildroot}"

%post -p <lua>
if posix.access("/run/systemd/system") then
    os.execute("systemctl daemon-reload")
    os.execute(tonumber(arg[2]) == 1 and "systemctl preset plimsoll.service" or "systemctl try-restart plimsoll.service")
end

%preun -p <lua>
if tonumber(arg[2]) == 0 and posix.access("/run/systemd/system") then
    os.execute("systemctl disable --now plimsoll.service")
end

%files
%defattr(-,root,root)
%dir /etc/plimsoll
/usr/bin/plimsoll
/usr/lib/systemd/system/plimsoll.service
/usr/share/bash-completion/completions/plimsoll
/usr/share/fish/vendor_completions.d/plimsoll.fish
/usr/share/zsh/site-functions/_plimsoll
/usr/share/plimsoll
%doc /usr/share/man/man1/plimsoll*
%doc /usr/share/doc/plimsoll
