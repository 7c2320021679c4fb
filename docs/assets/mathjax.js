window.MathJax = { options: { ignoreHtmlClass: ".*|", processHtmlClass: "arithmatex" } };
