# shellcheck shell=bash
# What the manual's examples take for granted, for its `given` and `then` comments.

# scans FILE... makes TIFFs that read "Nothing is lost".
scans() {
  local text='BT /F 24 Tf 30 40 Td (Nothing is lost) Tj ET' file
  for file; do
    mkdir -p "$(dirname "$file")"
    # Poppler mends the missing table of offsets.
    pdftoppm -tiff -gray -singlefile - "${file%.tif}" 2>/dev/null <<END || return
%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 300 100]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length ${#text}>> stream
$text
endstream endobj
trailer <</Root 1 0 R>>
END
  done
}

# searchable PDF... succeeds if each has the scans' words.
searchable() {
  local file
  for file; do [[ $(pdftotext "$file" -) == *'Nothing is lost'* ]] || return; done
}

# Makes server.pem and server.key for this machine, and ca.pem, which has signed them.
certificates() {
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1)
  "${new[@]}" -subj /CN=ca -keyout ca.key -out ca.pem &&
    "${new[@]}" -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1 \
      -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem
}

# nginx_with FILE starts an nginx that has this file in its `http` block, and waits until it listens.
nginx_with() {
  echo "daemon off; master_process off; pid nginx.pid; events {} http { access_log off; include $1;
    $(printf '%s_temp_path .; ' client_body proxy fastcgi uwsgi scgi) }" >nginx.conf
  nginx -p "$PWD" -c nginx.conf -e stderr &
  eventually test -s nginx.pid
}

# tokens FILE...
tokens() {
  local file
  for file; do openssl rand -hex 32 >"$file" || return; done
}

# eventually COMMAND... tries until it succeeds. The test sets the limit.
eventually() {
  until "$@" >/dev/null 2>&1; do sleep 0.1; done
}
