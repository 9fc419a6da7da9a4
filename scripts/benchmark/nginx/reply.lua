return function(text)
  ngx.header.content_length = #text
  ngx.print(text)
end
