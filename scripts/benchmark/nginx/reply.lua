return function(text)
  ngx.header["Content-Length"] = #text
  ngx.print(text)
end
